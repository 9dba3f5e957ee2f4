// The user's terminal, and what else the standard descriptors may be.
#pragma once

#include "messages/result.hpp"

namespace space::cli {

/// Of the first standard descriptor that is a terminal, or else 24 by 80.
pb::Terminal terminal_size();

bool stdin_is_null();

/// Stdin is our terminal, and another job has it: reading it or setting its mode would stop us.
bool in_background();

/// Keeps stdin's terminal raw, and restores it when destroyed or when a signal kills the process.
/// There can be only one.
class raw_mode {
 public:
  raw_mode() = default;
  raw_mode(const raw_mode&) = delete;
  raw_mode& operator=(const raw_mode&) = delete;
  ~raw_mode() { leave(); }

  /// Does nothing in the background, or if stdin is no terminal.
  void enter();
  void leave();
  bool active() const { return active_; }

 private:
  bool active_ = false;
};

}  // namespace space::cli
