// Frames to bytes and back, without I/O.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>

#include "messages/frame.hpp"

namespace space {

struct frame_header {
  uint32_t length;
  uint32_t stream;
  frame_kind kind;
  space::channel channel;
  std::array<char, 2> magic;
};

class frame_decoder {
 public:
  /// Where the next bytes go, once `next` has given all that it has. A large payload is received
  /// straight into its own buffer.
  std::span<char> room();
  void received(size_t count);

  /// The next whole frame, if there is one. A header is checked before anything is allocated.
  result<std::optional<frame>> next(size_t max_reply_bytes);

 private:
  std::array<char, 2048> staging_;
  size_t start_ = 0;
  size_t end_ = 0;
  std::optional<frame> partial_;
  size_t filled_ = 0;
};

class frame_encoder {
 public:
  void push(frame outgoing);

  /// Fills `pieces` with the next bytes to write, in order, and returns how many it used.
  size_t peek(std::span<std::string_view> pieces) const;
  void written(size_t count);

  size_t queued_bytes() const { return queued_bytes_; }

 private:
  struct entry {
    frame_header header;
    bytes payload;
  };
  std::deque<entry> queue_;
  size_t written_of_first_ = 0;
  size_t queued_bytes_ = 0;
};

}  // namespace space
