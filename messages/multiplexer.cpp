#include "messages/multiplexer.hpp"

#include <limits>

namespace space {
namespace {

/// The window, the one data frame that may cross it, and room for events.
constexpr size_t max_in_flight = stream_window + 2 * max_data_bytes;

error too_many_streams() {
  return {code::LIMIT, concat("more than ", max_streams, " requests at once")};
}

}  // namespace

multiplexer::multiplexer(role side, std::string_view api_key) : side_(side) {
  pb::Hello hello;
  hello.set_oldest_version(protocol_version);
  hello.set_newest_version(protocol_version);
  hello.set_api_key(std::string(api_key));
  encoder_.push(message_frame(0, frame_kind::hello, hello));
}

result<std::optional<frame>> multiplexer::next() {
  const size_t max_reply_bytes = side_ == role::opener ? max_reply_bytes_ : max_frame_bytes;
  while (auto arrived = SPACE_TRY(decoder_.next(max_reply_bytes))) {
    if (!greeted_) {
      SPACE_TRY(accept_hello(*arrived));
    } else if (SPACE_TRY(admit(*arrived))) {
      return arrived;
    }
  }
  return std::nullopt;
}

result<> multiplexer::accept_hello(const frame& first) {
  if (first.kind != frame_kind::hello) return fail(code::PROTOCOL, "the first frame is no hello");
  const auto hello = SPACE_TRY(parse<pb::Hello>(first));
  if (protocol_version < hello.oldest_version() || protocol_version > hello.newest_version()) {
    return fail(code::PROTOCOL, "the peer speaks protocol versions ", hello.oldest_version(),
                " to ", hello.newest_version(), ", and this is version ", protocol_version,
                ": upgrade the older one");
  }
  greeted_ = true;
  return {};
}

result<bool> multiplexer::admit(const frame& arrived) {
  if (arrived.kind == frame_kind::hello) return fail(code::PROTOCOL, "a second hello");
  if (arrived.kind == frame_kind::open) return admit_open(arrived.stream);
  if (arrived.stream == 0 && arrived.kind == frame_kind::close) {
    return failure(to_error(SPACE_TRY(parse<pb::Reply>(arrived)).error()));
  }
  if (arrived.stream == 0 || arrived.stream > last_stream_) {
    return fail(code::PROTOCOL, "a frame for stream ", arrived.stream, ", which was never opened");
  }
  const auto found = streams_.find(arrived.stream);
  if (found == streams_.end()) return false;  // It crossed our close.
  stream_state& stream = found->second;
  if (arrived.kind == frame_kind::close) {
    streams_.erase(found);
  } else if (arrived.kind == frame_kind::credit) {
    const size_t amount = credit_in(arrived);
    if (amount == 0 || amount > stream.sent) {
      return fail(code::PROTOCOL, "credit for bytes that were not sent");
    }
    stream.sent -= amount;
  } else {
    stream.received += arrived.cost();
    if (stream.received > max_in_flight) return fail(code::PROTOCOL, "data beyond the credit");
  }
  return true;
}

result<bool> multiplexer::admit_open(uint32_t stream) {
  if (side_ == role::opener) return fail(code::PROTOCOL, "the peer may not open streams");
  if (stream <= last_stream_) return fail(code::PROTOCOL, "stream ", stream, " is used again");
  last_stream_ = stream;
  if (streams_.size() >= max_streams) {
    encoder_.push(close_frame(stream, to_reply(too_many_streams())));
    return false;
  }
  streams_[stream] = {};
  return true;
}

result<uint32_t> multiplexer::open(const google::protobuf::MessageLite& request) {
  if (streams_.size() >= max_streams) return failure(too_many_streams());
  if (last_stream_ == std::numeric_limits<uint32_t>::max()) {
    return fail(code::LIMIT, "this connection has used up its stream ids");
  }
  if (request.ByteSizeLong() > max_frame_bytes) {
    return fail(code::LIMIT, "the request is larger than ", max_frame_bytes, " bytes");
  }
  streams_[++last_stream_] = {};
  encoder_.push(message_frame(last_stream_, frame_kind::open, request));
  return last_stream_;
}

void multiplexer::send(frame outgoing) {
  const auto found = streams_.find(outgoing.stream);
  if (found == streams_.end()) return;
  stream_state& stream = found->second;
  stream.sent += outgoing.cost();
  if (outgoing.kind == frame_kind::credit) {
    // A relayed credit may include events that the relay added itself.
    const size_t amount = std::min<size_t>(credit_in(outgoing), stream.received);
    if (amount == 0) return;
    stream.received -= amount;
    outgoing = credit_frame(outgoing.stream, amount);
  } else if (outgoing.kind == frame_kind::close) {
    streams_.erase(found);
    if (outgoing.payload.size() > max_reply_bytes_) {
      const error too_large{code::LIMIT, concat("the reply is over ", max_reply_bytes_, " bytes")};
      outgoing = close_frame(outgoing.stream, to_reply(too_large));
    }
  }
  encoder_.push(std::move(outgoing));
}

void multiplexer::refuse(const error& cause) { encoder_.push(close_frame(0, to_reply(cause))); }

bool multiplexer::has_room(uint32_t stream) const {
  const auto found = streams_.find(stream);
  return found != streams_.end() && found->second.sent < stream_window;
}

void multiplexer::consumed(uint32_t stream, size_t cost) {
  const auto found = streams_.find(stream);
  if (found == streams_.end()) return;
  found->second.consumed += cost;
  if (found->second.consumed >= stream_window / 4) {
    send(credit_frame(stream, std::exchange(found->second.consumed, 0)));
  }
}

bool multiplexer::is_flooded() const {
  constexpr size_t room_for_closed_streams = 64 << 20;
  return encoder_.queued_bytes() > room_for_closed_streams + streams_.size() * max_in_flight;
}

}  // namespace space
