#include "runtime/os/link.hpp"

#include <sys/uio.h>

#include "runtime/os/socket.hpp"

namespace space::os {
namespace {

static_assert(link::max_attached <= enclosure::max_descriptors);

/// A serial port is no socket, and carries only the data.
ssize_t read_message(int fd, bool is_socket, msghdr& message) {
  return is_socket ? ::recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)
                   : ::readv(fd, message.msg_iov, static_cast<int>(message.msg_iovlen));
}

ssize_t write_message(int fd, bool is_socket, const msghdr& message) {
  return is_socket ? ::sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                   : ::writev(fd, message.msg_iov, static_cast<int>(message.msg_iovlen));
}

}  // namespace

link::link(unique_fd socket, role side, std::string_view api_key)
    : multiplexer(side, api_key), socket_(std::move(socket)) {}

uint64_t link::attach(unique_fd passed) {
  ++attached_;
  return cookie_of(to_send_.emplace_back(std::move(passed)).get());
}

unique_fd link::take_socket(uint64_t cookie) {
  auto found = received_.extract(cookie);
  return found && cookie != 0 ? std::move(found.mapped()) : unique_fd();
}

result<std::optional<frame>> link::receive() {
  for (;;) {
    if (auto arrived = SPACE_TRY(next())) return arrived;
    // After a short read, another would only say EAGAIN.
    if (std::exchange(drained_, false)) return std::nullopt;
    const std::span<char> room = incoming().room();
    iovec piece{room.data(), room.size()};
    msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
    enclosure enclosed;
    if (expects_sockets_) enclosed.make_room_in(message, max_attached);
    const ssize_t count = read_message(fd(), is_socket_, message);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) return fail(code::INTERRUPTED, "the connection was closed");
    for (unique_fd& passed : enclosure::take_from(message)) {
      const linger never{};  // Or closing it could block us.
      ::setsockopt(passed.get(), SOL_SOCKET, SO_LINGER, &never, sizeof never);
      const uint64_t cookie = cookie_of(passed.get());
      received_[cookie] = std::move(passed);
    }
    if (received_.size() > 2 * max_attached) return fail(code::PROTOCOL, "sockets with no frame");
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
  if (!to_send_.empty()) bytes_behind_ = outgoing().queued_bytes();
  while (wants_to_write()) {
    std::array<std::string_view, max_pieces> pieces;
    std::array<iovec, max_pieces> vectors;
    msghdr message{.msg_iov = vectors.data(), .msg_iovlen = outgoing().peek(pieces)};
    size_t offered = 0;
    for (size_t index = 0; index < message.msg_iovlen; ++index) {
      vectors[index] = {const_cast<char*>(pieces[index].data()), pieces[index].size()};
      offered += pieces[index].size();
    }
    std::vector<int> passed;
    passed.reserve(to_send_.size());
    for (const unique_fd& each : to_send_) passed.push_back(each.get());
    enclosure enclosed;
    enclosed.put_in(message, passed);
    const ssize_t count = write_message(fd(), is_socket_, message);
    if (count >= 0 || errno == ETOOMANYREFS) to_send_.clear();
    if (count < 0) {
      if (errno == EPIPE || errno == ECONNRESET) outgoing().written(outgoing().queued_bytes());
      return;
    }
    outgoing().written(count);
    bytes_behind_ -= std::min<size_t>(bytes_behind_, count);
    if (bytes_behind_ == 0) attached_ = 0;
    if (static_cast<size_t>(count) < offered) return;
  }
}

}  // namespace space::os
