// The unit of the protocol. docs/protocol.md has the wire layout.
#pragma once

#include <cstdint>

#include "messages/bytes.hpp"
#include "messages/result.hpp"

namespace space {

constexpr uint32_t protocol_version = 1;

constexpr size_t max_frame_bytes = 4 << 20;
constexpr size_t max_data_bytes = 256 << 10;
constexpr size_t max_streams = 1024;

/// How much a stream may have in flight before its sender must wait for credit.
constexpr size_t stream_window = 1 << 20;

enum class frame_kind : uint8_t {
  hello,   // pb::Hello
  open,    // pb::Request, or pb::GuestRequest towards a guest
  event,   // pb::Event
  data,    // raw bytes of one channel
  credit,  // four bytes: how much of the stream's events and data was consumed
  close,   // pb::Reply
};

enum class channel : uint8_t { input, output, errors };

struct frame {
  uint32_t stream = 0;
  frame_kind kind = frame_kind::hello;
  space::channel channel = channel::input;
  bytes payload;

  /// What it takes from the stream's window. The fixed part bounds floods of tiny frames.
  size_t cost() const {
    return kind == frame_kind::event || kind == frame_kind::data ? payload.size() + 64 : 0;
  }
};

frame message_frame(uint32_t stream, frame_kind kind, const google::protobuf::MessageLite& message);
frame credit_frame(uint32_t stream, size_t amount);
uint32_t credit_in(const frame& credit);

inline frame event_frame(uint32_t stream, const pb::Event& event) {
  return message_frame(stream, frame_kind::event, event);
}

inline frame close_frame(uint32_t stream, const pb::Reply& reply) {
  return message_frame(stream, frame_kind::close, reply);
}

inline frame data_frame(uint32_t stream, channel which, bytes data) {
  return {stream, frame_kind::data, which, std::move(data)};
}

template <class Message>
result<Message> parse(std::string_view payload) {
  Message message;
  if (message.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) return message;
  return fail(code::PROTOCOL, "a malformed ", message.GetTypeName());
}

template <class Message>
result<Message> parse(const frame& carrier) {
  return parse<Message>(carrier.payload.view());
}

}  // namespace space
