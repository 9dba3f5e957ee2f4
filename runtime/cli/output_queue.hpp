#pragma once

#include <poll.h>

#include <array>
#include <deque>

#include "runtime/client/command.hpp"

namespace space::cli {

/// A command's output on its way to our stdout and stderr, in the order in which it came.
class output_queue {
 public:
  static constexpr std::array channels{channel::output, channel::errors};

  void push(output_chunk chunk);
  bool empty() const { return chunks_.empty(); }
  size_t queued_bytes() const { return queued_bytes_; }

  /// What to wait for. Even with nothing to write, this notices a reader that leaves.
  pollfd wanted(channel which) const;

  /// Acts on the `revents` of `wanted`. False if the channel has just closed: from then on its
  /// output is dropped.
  bool advance(channel which, short revents);

  /// Set if output was lost for another reason than that its reader left: a full disk, say.
  const std::optional<error>& write_error() const { return write_error_; }

 private:
  bool write_first();
  void close(channel which);

  std::deque<output_chunk> chunks_;
  size_t queued_bytes_ = 0;
  bool widened_ = false;
  std::array<bool, 3> closed_{};  // By descriptor.
  std::optional<error> write_error_;
};

}  // namespace space::cli
