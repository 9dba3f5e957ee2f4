#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space {

/// Decodes messages that each follow their length as a varint, and arrive cut at any byte.
template <class Message>
class message_reader {
 public:
  /// The messages that `piece` completes.
  result<std::vector<Message>> feed(std::string_view piece) {
    pending_ += piece;
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(pending_.data()),
                                                 static_cast<int>(pending_.size()));
    std::vector<Message> messages;
    int used = 0;
    int length = 0;
    std::string encoded;
    while (input.ReadVarintSizeAsInt(&length) && length <= input.BytesUntilLimit() &&
           input.ReadString(&encoded, length)) {
      if (!messages.emplace_back().ParseFromString(encoded)) return malformed();
      used = input.CurrentPosition();
    }
    pending_.erase(0, used);
    if (pending_.size() > longest_bytes) return malformed();
    return messages;
  }

  /// Fails if the stream ended within a message.
  result<> finish() const {
    if (!pending_.empty()) return malformed();
    return {};
  }

 private:
  /// Far above PATH_MAX, which does not bound how deep a tree can be.
  static constexpr size_t longest_bytes = 16 << 20;

  static failure malformed() {
    return fail(code::PROTOCOL, "the node sent a malformed ", Message().GetTypeName());
  }

  std::string pending_;
};

}  // namespace space
