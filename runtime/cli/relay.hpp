// Makes this process stand in for a command in a sandbox.
#pragma once

#include "runtime/client/command.hpp"

namespace space::cli {

struct relay_options {
  /// Without control, only output is relayed, and signals act on this process as usual.
  bool control = true;
  bool forward_input = true;

  /// If the command has a terminal: whether Ctrl-], or the loss of ours, leaves it running.
  bool detach_on_key = false;
  bool detach_on_hangup = false;
};

struct relay_end {
  std::optional<pb::Exit> exit;  // Absent at the end of a log, or if we left first.
  int status = 0;                // For this process.
  bool detached = false;
};

/// Relays stdin, stdout, stderr, signals and the terminal's size until the command has ended and
/// all its output is written.
result<relay_end> relay(command& running, const relay_options& options);

}  // namespace space::cli
