#include "runtime/os/link.hpp"

#include <sys/socket.h>

#include <array>

namespace space::os {

link::link(unique_fd socket, role side) : multiplexer(side), socket_(std::move(socket)) {}

result<std::optional<frame>> link::receive() {
  for (;;) {
    if (auto arrived = SPACE_TRY(next())) return arrived;
    // After a short read, another would only say EAGAIN.
    if (std::exchange(drained_, false)) return std::nullopt;
    const std::span<char> room = incoming().room();
    const ssize_t count = ::recv(fd(), room.data(), room.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) return fail(code::INTERRUPTED, "the connection was closed");
    incoming().received(count);
    drained_ = static_cast<size_t>(count) < room.size();
  }
}

void link::flush() {
  constexpr size_t max_pieces = 32;
  if (outgoing().queued_bytes() > max_data_bytes / 4 && !std::exchange(widened_, true)) {
    const int size = stream_window;  // The kernel caps it.
    ::setsockopt(fd(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
  }
  while (wants_to_write()) {
    std::array<std::string_view, max_pieces> pieces;
    std::array<iovec, max_pieces> vectors;
    msghdr message{.msg_iov = vectors.data(), .msg_iovlen = outgoing().peek(pieces)};
    size_t offered = 0;
    for (size_t index = 0; index < message.msg_iovlen; ++index) {
      vectors[index] = {const_cast<char*>(pieces[index].data()), pieces[index].size()};
      offered += pieces[index].size();
    }
    const ssize_t count = ::sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) {
      if (errno == EPIPE || errno == ECONNRESET) outgoing().written(outgoing().queued_bytes());
      return;
    }
    outgoing().written(count);
    if (static_cast<size_t>(count) < offered) return;
  }
}

}  // namespace space::os
