#pragma once

#include "runtime/e2b/body_reader.hpp"

namespace space::e2b {

/// A form of RFC 7578, read as it arrives.
class multipart {
 public:
  struct part {
    std::string name;
    std::string file_name;
  };

  static result<multipart> open(body_reader& body, std::string_view content_type);

  /// Passes over what is left of the last. Nothing after the form's end.
  result<std::optional<part>> next_part();

  /// Empty at the part's end. It lasts until the next call.
  result<std::string_view> read();

 private:
  multipart(body_reader& body, std::string delimiter)
      : body_(body), delimiter_(std::move(delimiter)) {}

  result<std::string_view> read_line();

  body_reader& body_;
  std::string delimiter_;
  bool is_at_start_ = true;
};

}  // namespace space::e2b
