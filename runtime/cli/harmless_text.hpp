#pragma once

#include <string>
#include <string_view>

namespace space::cli {

/// Makes a stream of a sandbox's bytes `printable`, but leaves it its newlines and tabs.
class harmless_text {
 public:
  /// Holds back a character that the end of `piece` may have cut.
  std::string feed(std::string_view piece);
  std::string finish();

 private:
  std::string release(size_t length);

  std::string pending_;
};

}  // namespace space::cli
