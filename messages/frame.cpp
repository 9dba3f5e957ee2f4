#include "messages/frame.hpp"

#include <bit>

namespace space {

static_assert(std::endian::native == std::endian::little, "the wire's numbers are little-endian");

frame message_frame(uint32_t stream, frame_kind kind,
                    const google::protobuf::MessageLite& message) {
  bytes payload = bytes::allocate(message.ByteSizeLong());
  if (!payload.empty()) {
    message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(payload.data()));
  }
  return {stream, kind, channel::input, std::move(payload)};
}

frame credit_frame(uint32_t stream, size_t amount) {
  const auto number = static_cast<uint32_t>(amount);
  return {stream, frame_kind::credit, channel::input,
          bytes::copy_of({reinterpret_cast<const char*>(&number), sizeof number})};
}

uint32_t credit_in(const frame& credit) {
  uint32_t amount = 0;
  credit.payload.view().copy(reinterpret_cast<char*>(&amount), sizeof amount);
  return amount;
}

}  // namespace space
