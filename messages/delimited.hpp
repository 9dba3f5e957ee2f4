#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>

#include <string>

namespace space {

/// The message after its length as a varint.
inline std::string with_length(const google::protobuf::MessageLite& message) {
  std::string encoded;
  {
    google::protobuf::io::StringOutputStream text(&encoded);
    google::protobuf::io::CodedOutputStream out(&text);
    out.WriteVarint64(message.ByteSizeLong());
    message.SerializeWithCachedSizes(&out);
  }
  return encoded;
}

}  // namespace space
