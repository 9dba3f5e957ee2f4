// A secret could be fetched in pieces too small to recognise. So the proxy asks for more than the
// client's range, scrubs that, and cuts it down again. Pure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace space::egress {

/// What to pass on of a body.
struct excerpt {
  uint64_t skipped = 0;
  uint64_t size = UINT64_MAX;
};

class byte_range {
 public:
  /// From the value of Range. Nothing unless it is one range of bytes.
  static std::optional<byte_range> parse(std::string_view value);

  std::string widened(uint64_t margin) const;

  struct answer {
    excerpt part;  // Of size zero if the client's range lies beyond the end.
    std::string content_range;
  };

  /// From the Content-Range that the widened range got. Nothing if that is malformed.
  std::optional<answer> within(std::string_view content_range) const;

 private:
  std::optional<uint64_t> first_;
  std::optional<uint64_t> last_;  // With no first: how many, from the end.
};

}  // namespace space::egress
