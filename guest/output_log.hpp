#pragma once

#include <deque>

#include "messages/frame.hpp"

namespace space::guest {

/// The recent output of one command. An offset counts the bytes of both channels in arrival order.
class output_log {
 public:
  /// Reads at most `most` bytes of `fd` into the log, and returns as read(2) does.
  ssize_t read_from(int fd, channel which, size_t most);

  uint64_t start() const { return entries_.empty() ? end_ : entries_.front().offset; }
  uint64_t end() const { return end_; }

  /// Roughly the memory that it holds.
  size_t weight() const { return end_ - start() + entries_.size() * sizeof(entry); }

  /// One frame's worth from `offset`, which is in [start, end).
  frame slice(uint64_t offset) const;

  /// Drops the oldest output until it weighs at most `limit`.
  void trim(size_t limit);

 private:
  struct entry {
    uint64_t offset;
    size_t size;
    space::channel channel;
    bytes buffer;  // To the end of its block, so that the last entry can grow.
  };

  std::deque<entry> entries_;
  bytes spare_;  // The unused rest of the last block.
  uint64_t end_ = 0;
};

}  // namespace space::guest
