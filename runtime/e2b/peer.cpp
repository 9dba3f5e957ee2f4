#include "runtime/e2b/peer.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

namespace space::e2b {
namespace {

failure client_gone() { return fail(code::INTERRUPTED, "the client has gone"); }

}  // namespace

result<peer> peer::open(int socket, SSL_CTX* tls, int stopping) {
  peer opened(socket, stopping);
  if (tls == nullptr) return opened;
  opened.tls_ = {::SSL_new(tls), ::SSL_free};
  if (!opened.tls_ || ::SSL_set_fd(opened.tls_.get(), socket) != 1)
    return fail(code::INTERNAL, openssl_problem());
  ::SSL_set_accept_state(opened.tls_.get());
  return opened;
}

result<short> peer::obstacle(ssize_t outcome, short usual) const {
  if (!tls_) {
    if (outcome < 0 && (errno == EAGAIN || errno == EINTR)) return usual;
    return client_gone();
  }
  const int cause = ::SSL_get_error(tls_.get(), static_cast<int>(outcome));
  ::ERR_clear_error();
  if (cause == SSL_ERROR_WANT_READ) return POLLIN;
  if (cause == SSL_ERROR_WANT_WRITE) return POLLOUT;
  return client_gone();
}

result<bool> peer::receive() {
  if (deadline && std::chrono::steady_clock::now() >= *deadline) return client_gone();
  std::array<char, 64 << 10> room;
  for (;;) {
    const ssize_t count = tls_ ? ::SSL_read(tls_.get(), room.data(), static_cast<int>(room.size()))
                               : ::recv(socket_, room.data(), room.size(), 0);
    if (count > 0) {
      buffer_.erase(0, buffer_.size() - unread.size());
      unread = buffer_.append(room.data(), count);
      return true;
    }
    if (SPACE_TRY(obstacle(count, POLLIN)) == POLLIN) return false;
    SPACE_TRY(await_socket(POLLOUT));
  }
}

result<> peer::await_more() {
  while (!SPACE_TRY(receive())) SPACE_TRY(await_socket(POLLIN));
  return {};
}

result<> peer::send(std::string_view data) {
  while (!data.empty()) {
    const std::string_view piece = data.substr(0, 1 << 20);
    const ssize_t count =
        tls_ ? ::SSL_write(tls_.get(), piece.data(), static_cast<int>(piece.size()))
             : ::send(socket_, piece.data(), piece.size(), MSG_NOSIGNAL);
    if (count > 0) {
      data.remove_prefix(count);
    } else {
      SPACE_TRY(await_socket(SPACE_TRY(obstacle(count, POLLOUT))));
    }
  }
  return {};
}

void peer::part() {
  if (tls_ && ::SSL_shutdown(tls_.get()) < 0) ::ERR_clear_error();
  ::shutdown(socket_, SHUT_WR);
  deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (await_more()) unread = {};
}

result<> peer::wait(short events, int timeout_ms, const poller& block) const {
  if (events != 0 && deadline) {
    constexpr int64_t longest_wait_ms = 60'000;
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(*deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return client_gone();
    const int allowed = static_cast<int>(std::min<int64_t>(left.count(), longest_wait_ms));
    timeout_ms = timeout_ms < 0 ? allowed : std::min(timeout_ms, allowed);
  }
  std::array ready{pollfd{stopping_, POLLIN}, pollfd{events == 0 ? -1 : socket_, events}};
  block(ready, timeout_ms);
  if (ready[0].revents != 0) return fail(code::INTERRUPTED, "spaced is stopping");
  if (events == POLLRDHUP && ready[1].revents != 0) return client_gone();
  return {};
}

result<> peer::await_socket(short events) const {
  return wait(events, -1, [](std::span<pollfd> watched, int timeout_ms) {
    ::poll(watched.data(), watched.size(), timeout_ms);
  });
}

}  // namespace space::e2b
