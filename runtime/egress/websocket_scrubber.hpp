#pragma once

#include <deque>

#include "messages/result.hpp"
#include "runtime/egress/scrubber.hpp"

namespace space::egress {

/// Scrubs each message that a WebSocket server sends, across its fragments. Frames keep their
/// sizes and their order. No I/O.
class websocket_scrubber {
 public:
  explicit websocket_scrubber(const std::shared_ptr<const needles>& sought)
      : sought_(sought), message_(sought) {}

  /// Valid until the next call. Fails on a masked or compressed frame.
  result<std::string_view> feed(std::string_view piece);

 private:
  /// Bytes that are ready, and then so much of the message.
  struct slot {
    std::string ready;
    uint64_t payload_bytes = 0;
  };

  result<> read_header(std::string_view& piece);
  void release(std::string_view payload);

  std::shared_ptr<const needles> sought_;
  scrubber message_;
  std::string header_;   // With its payload, for a control frame.
  uint64_t unread_ = 0;  // Of this data frame's payload.
  bool is_final_ = false;
  std::deque<slot> waiting_;
  std::string output_;
};

}  // namespace space::egress
