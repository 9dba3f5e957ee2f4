#pragma once

#include <zlib.h>

#include <string>

#include "messages/result.hpp"

namespace space::egress {

/// Decodes HTTP's gzip or deflate, a bounded piece at a time.
class inflater {
 public:
  inflater();
  ~inflater();
  inflater(const inflater&) = delete;
  inflater& operator=(const inflater&) = delete;

  void add(std::string_view encoded) { input_ += encoded; }

  /// Empty if it needs more. Valid until the next call.
  result<std::string_view> next();

  /// False in the middle of a stream.
  bool is_whole() const { return is_between_streams_ && input_.empty(); }

 private:
  z_stream stream_{};
  std::string input_;
  std::string output_;
  bool is_between_streams_ = true;
};

}  // namespace space::egress
