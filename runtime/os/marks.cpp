#include "runtime/os/marks.hpp"

#include <poll.h>

#include <array>

#include "runtime/os/poll_set.hpp"

namespace space::os {
namespace {

result<> await(int fd, short event, clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock::now()).count();
  pollfd ready{fd, event, 0};
  if (left > 0 && SPACE_SYS(::poll(&ready, 1, static_cast<int>(left)), "wait") == 1) return {};
  return failure(error{code::INTERRUPTED, "it does not answer", ETIMEDOUT});
}

}  // namespace

result<> send_mark(int fd, std::string_view mark, std::chrono::milliseconds patience) {
  const auto deadline = clock::now() + patience;
  while (!mark.empty()) {
    SPACE_TRY(await(fd, POLLOUT, deadline));
    const ssize_t count = ::write(fd, mark.data(), mark.size());
    if (count < 0 && errno != EAGAIN) return fail_errno("write");
    mark.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return {};
}

result<std::string> skip_to_mark(int fd, std::string_view mark,
                                 std::chrono::milliseconds patience) {
  constexpr size_t max_kept = 64 << 10;
  const auto deadline = clock::now() + patience;
  std::string text;
  while (!text.ends_with(mark)) {
    // No more than the mark still lacks, if it has begun.
    size_t begun = mark.size() - 1;
    while (!text.ends_with(mark.substr(0, begun))) --begun;
    std::array<char, 64> room;
    SPACE_TRY(await(fd, POLLIN, deadline));
    const ssize_t count = ::read(fd, room.data(), std::min(room.size(), mark.size() - begun));
    if (count == 0 || (count < 0 && errno != EAGAIN)) return fail(code::INTERRUPTED, "it hung up");
    text.append(room.data(), std::max<ssize_t>(count, 0));
    if (text.size() > 2 * max_kept) text.erase(0, max_kept);
  }
  return text.substr(0, text.size() - mark.size());
}

}  // namespace space::os
