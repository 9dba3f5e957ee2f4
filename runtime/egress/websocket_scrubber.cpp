#include "runtime/egress/websocket_scrubber.hpp"

namespace space::egress {
namespace {

// RFC 6455, section 5.2.
constexpr uint8_t final_bit = 0x80;
constexpr uint8_t extension_bits = 0x70;
constexpr uint8_t control_bit = 0x08;
constexpr uint8_t masked_bit = 0x80;
constexpr uint8_t two_byte_length = 126;
constexpr uint8_t eight_byte_length = 127;

constexpr size_t max_waiting_frames = 1 << 16;

}  // namespace

result<std::string_view> websocket_scrubber::feed(std::string_view piece) {
  output_ = std::string();
  std::string payload;  // Of all the fragments at hand, since each search has a fixed cost.
  while (!piece.empty()) {
    if (unread_ == 0) SPACE_TRY(read_header(piece));
    const size_t size = std::min<uint64_t>(piece.size(), unread_);
    payload += piece.substr(0, size);
    piece.remove_prefix(size);
    unread_ -= size;
    const bool ends_message = unread_ == 0 && std::exchange(is_final_, false);
    if (ends_message || piece.empty()) release(message_.feed(payload));
    if (!ends_message) continue;
    release(message_.finish());
    payload.clear();
  }
  if (waiting_.size() > max_waiting_frames)
    return fail(code::LIMIT, "too many frames within one WebSocket message");
  return output_;
}

result<> websocket_scrubber::read_header(std::string_view& piece) {
  const auto has = [&](size_t size) {
    const std::string_view more = piece.substr(0, size - std::min(size, header_.size()));
    header_ += more;
    piece.remove_prefix(more.size());
    return header_.size() >= size;
  };
  if (!has(2)) return {};
  const auto flags = static_cast<uint8_t>(header_[0]);
  const auto length = static_cast<uint8_t>(header_[1]);
  const bool is_control = (flags & control_bit) != 0;
  if ((flags & extension_bits) != 0 || (length & masked_bit) != 0 ||
      (is_control && length >= two_byte_length))
    return fail(code::PROTOCOL, "a WebSocket frame cannot be checked for secrets");
  if (is_control) {
    if (!has(2 + length)) return {};
    std::string payload = header_.substr(2);
    sought_->blank_out(payload);
    header_.replace(2, length, payload);
  } else {
    if (!has(length == eight_byte_length ? 10 : length == two_byte_length ? 4 : 2)) return {};
    unread_ = length < two_byte_length ? length : 0;
    for (const char octet : header_.substr(2)) unread_ = unread_ << 8 | static_cast<uint8_t>(octet);
    is_final_ = (flags & final_bit) != 0;
  }
  waiting_.push_back({std::exchange(header_, {}), unread_});
  return {};
}

void websocket_scrubber::release(std::string_view payload) {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    slot& first = waiting_.front();
    const std::string_view part = payload.substr(0, first.payload_bytes);
    output_.append(std::exchange(first.ready, {})).append(part);
    payload.remove_prefix(part.size());
    first.payload_bytes -= part.size();
    if (first.payload_bytes > 0) return;
  }
}

}  // namespace space::egress
