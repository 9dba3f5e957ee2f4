#include "runtime/archive/stream.hpp"

#include <algorithm>

#include "messages/bytes.hpp"
#include "runtime/os/fd.hpp"

namespace space::archive {
namespace {

/// From this size on, data goes to the sink without being copied.
constexpr size_t direct_bytes = 64 << 10;

}  // namespace

source read_from(int fd, uint64_t limit) {
  const bytes buffer = bytes::allocate(std::min<uint64_t>(limit, block_bytes));
  return [fd, left = limit, buffer]() mutable -> result<std::string_view> {
    if (left == 0) return std::string_view();
    const size_t wanted = std::min<uint64_t>(left, buffer.size());
    const size_t count = SPACE_SYS(::read(fd, buffer.data(), wanted), "read");
    left = count == 0 ? 0 : left - count;
    return buffer.view().substr(0, count);
  };
}

source read_from(std::string text) {
  return prepend(std::move(text), [] { return result<std::string_view>(); });
}

source prepend(std::string head, source rest) {
  return [head = std::move(head), rest = std::move(rest),
          is_first = true]() mutable -> result<std::string_view> {
    if (std::exchange(is_first, false) && !head.empty()) return head;
    return rest();
  };
}

source observe(source input, sink observer) {
  return [input = std::move(input), observer = std::move(observer)]() -> result<std::string_view> {
    const std::string_view block = SPACE_TRY(input());
    SPACE_TRY(observer(block));
    return block;
  };
}

result<std::string> peek(source& input, size_t count) {
  std::string taken;
  while (taken.size() < count) {
    const std::string_view block = SPACE_TRY(input());
    if (block.empty()) break;
    taken += block;
  }
  std::string head = taken.substr(0, count);
  input = prepend(std::move(taken), std::move(input));
  return head;
}

result<> buffered_sink::operator()(std::string_view data) {
  const bool is_direct = data.size() >= direct_bytes;
  if (is_direct || pending_.size() + data.size() > block_bytes) SPACE_TRY(flush());
  if (is_direct) return output_(data);
  pending_ += data;
  return {};
}

result<> buffered_sink::flush() {
  if (!pending_.empty()) SPACE_TRY(output_(pending_));
  pending_.clear();
  return {};
}

result<> pump(const source& input, const sink& output) {
  for (;;) {
    const std::string_view block = SPACE_TRY(input());
    if (block.empty()) return {};
    SPACE_TRY(output(block));
  }
}

result<> drain(const source& input) {
  return pump(input, [](std::string_view) { return result<>(); });
}

}  // namespace space::archive
