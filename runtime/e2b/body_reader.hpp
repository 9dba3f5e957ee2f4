#pragma once

#include "runtime/e2b/exchange.hpp"
#include "runtime/egress/inflater.hpp"

namespace space::e2b {

/// A request's body, decompressed, for what must look ahead in it. Calls block, and what they
/// return lasts until the next.
class body_reader {
 public:
  static result<body_reader> open(exchange& http);

  /// What has not been taken: at least `wanted` bytes, unless the body ends before.
  result<std::string_view> peek(size_t wanted);
  void take(size_t count) { taken_ += count; }

 private:
  explicit body_reader(exchange& http) : http_(http) {}

  result<std::string_view> next_piece();

  exchange& http_;
  std::unique_ptr<egress::inflater> inflater_;
  std::string buffer_;
  size_t taken_ = 0;
};

}  // namespace space::e2b
