// Byte streams as callbacks. They may block.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "messages/result.hpp"

namespace space::archive {

constexpr size_t block_bytes = 256 << 10;
constexpr uint64_t unlimited = UINT64_MAX;

/// Yields the next bytes, which stay valid until the next call. Empty at the end, and ever after.
using source = std::function<result<std::string_view>()>;
using sink = std::function<result<>(std::string_view)>;

/// Reads `fd`, which the caller keeps open, from its position and for at most `limit` bytes.
source read_from(int fd, uint64_t limit = unlimited);

source read_from(std::string text);

/// `head`, then whatever `rest` yields.
source prepend(std::string head, source rest);

/// Shows `observer` each block that passes. Its error ends the stream.
source observe(source input, sink observer);

/// Up to `count` bytes from the start of `input`, which will still yield them.
result<std::string> peek(source& input, size_t count);

/// Gathers small writes into blocks. Nothing is flushed on destruction.
class buffered_sink {
 public:
  explicit buffered_sink(sink output) : output_(std::move(output)) {}

  result<> operator()(std::string_view data);
  result<> flush();

 private:
  sink output_;
  std::string pending_;
};

result<> pump(const source& input, const sink& output);
result<> drain(const source& input);

}  // namespace space::archive
