#include "runtime/egress/wire.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <span>

#include "runtime/os/tcp.hpp"

namespace space::egress {
namespace {

constexpr size_t read_size = 128 << 10;
constexpr size_t small_piece = 8 << 10;
constexpr int reads_per_turn = 4;

struct thread_buffers {
  std::array<char, read_size> received;
  std::array<char, read_size + SSL3_RT_MAX_PACKET_SIZE> decrypted;  // With a record begun before.
  std::string joined;
};

thread_buffers& buffers() {
  thread_local const auto ours = std::make_unique_for_overwrite<thread_buffers>();
  return *ours;
}

failure socket_error(int number) {
  return failure(error{code::INTERRUPTED, ::strerrordesc_np(number), number});
}

int pending_error(int socket) {
  int number = 0;
  socklen_t size = sizeof number;
  ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &number, &size);
  return number;
}

void release(std::string& text) { std::string().swap(text); }

}  // namespace

/// OpenSSL reads and writes only memory, so one system call moves many records.
struct tls_transport {
  static int read(BIO* transport, char* into, size_t room, size_t* count) {
    std::string_view& source = static_cast<wire*>(::BIO_get_data(transport))->undecrypted_;
    *count = source.copy(into, room);
    source.remove_prefix(*count);
    *count == 0 ? BIO_set_retry_read(transport) : BIO_clear_retry_flags(transport);
    return *count > 0 ? 1 : 0;
  }

  static int write(BIO* transport, const char* from, size_t size, size_t* count) {
    constexpr size_t max_unsent = 4 << 20;  // A peer can provoke alerts, and never read them.
    std::string& unsent = static_cast<wire*>(::BIO_get_data(transport))->unsent_;
    BIO_clear_retry_flags(transport);
    if (unsent.size() > max_unsent) return 0;
    unsent.append(from, *count = size);
    return 1;
  }

  static BIO* make(wire& owner) {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* made = ::BIO_meth_new(::BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "wire");
      ::BIO_meth_set_read_ex(made, read);
      ::BIO_meth_set_write_ex(made, write);
      ::BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
        return command == BIO_CTRL_FLUSH ? 1 : 0;
      });
      return made;
    }();
    BIO* transport = ::BIO_new(method);
    ::BIO_set_data(transport, &owner);
    ::BIO_set_init(transport, 1);
    return transport;
  }
};

wire::wire(lane& on, os::unique_fd socket)
    : home(on), socket_(std::move(socket)), watcher_(on.loop, socket_.get()) {}

wire::~wire() {
  // Or OpenSSL would forbid resuming its session.
  if (tls_) ::SSL_set_shutdown(tls_.get(), SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN);
}

task<> wire::finish_connecting() {
  co_await await_room();
  is_drained_ = true;
  if (const int number = pending_error(socket_.get())) co_return socket_error(number);
  co_return {};
}

task<> wire::start_tls(owned<SSL> session) {
  tls_ = std::move(session);
  BIO* transport = tls_transport::make(*this);
  ::SSL_set_bio(tls(), transport, transport);
  const std::string first = std::exchange(kept_, {});
  undecrypted_ = first;
  for (int status = 0; (status = ::SSL_do_handshake(tls())) != 1;) {
    const bool goes_on = ::SSL_get_error(tls(), status) == SSL_ERROR_WANT_READ;
    const std::string problem = goes_on ? "" : openssl_problem();
    result<> flushed = co_await flush();
    if (!goes_on) co_return fail(code::PROTOCOL, problem);
    if (!flushed) co_return flushed;
    co_await await_input();
    SPACE_CO_TRY(arrived, receive());
    if (has_ended_) co_return fail(code::INTERRUPTED, "it was closed during the TLS handshake");
    undecrypted_ = arrived;
  }
  SPACE_CO_TRY(early, decrypt(undecrypted_));
  keep(early);
  // In TLS 1.3 the peer does not wait for our last flight, which can so leave with the first data.
  if (::SSL_version(tls()) < TLS1_3_VERSION) co_return co_await flush();
  co_return {};
}

// ---- Input ----

void wire::watch_input() {
  if (is_drained_ && !std::exchange(is_watched_, true))
    watcher_.when_readable(home.waker(readable_));
}

task<> wire::await_input() {
  if (is_drained_) {
    watch_input();
    co_await parking::wait(*readable_);
    is_watched_ = is_drained_ = false;
    reads_in_a_row_ = 0;
  } else if (++reads_in_a_row_ % reads_per_turn == 0) {
    co_await home.yield();
  }
  co_return {};
}

result<std::string_view> wire::receive() {
  const auto room =
      std::span(buffers().received).first(home.is_crowded() ? small_piece : read_size);
  const ssize_t count = ::recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
  if (count < 0 && errno != EAGAIN) return socket_error(errno);
  is_drained_ = count < std::ssize(room);  // Another try would only say EAGAIN.
  has_ended_ = count == 0;
  if (has_ended_ && tls_) ended_cleanly_ = false;
  return std::string_view(room.data(), std::max<ssize_t>(count, 0));
}

result<std::string_view> wire::decrypt(std::string_view arrived) {
  auto& room = buffers().decrypted;
  size_t filled = 0;
  for (undecrypted_ = arrived; !undecrypted_.empty();) {
    size_t count = 0;
    if (::SSL_read_ex(tls(), room.data() + filled, room.size() - filled, &count) == 1) {
      filled += count;
      continue;
    }
    const int cause = ::SSL_get_error(tls(), 0);
    has_ended_ = cause == SSL_ERROR_ZERO_RETURN;
    if (has_ended_ || cause == SSL_ERROR_WANT_READ) break;
    return fail(code::PROTOCOL, openssl_problem());
  }
  undecrypted_ = {};
  return std::string_view(room.data(), filled);
}

result<std::string_view> wire::read_now() {
  std::string_view fresh = SPACE_TRY(receive());
  const size_t queued = unsent_.size();
  if (tls_) fresh = SPACE_TRY(decrypt(fresh));
  if (unsent_.size() > queued) send_now();  // A server renegotiates, and waits for our part.
  read_bytes += fresh.size();
  return fresh;
}

task<std::string_view> wire::read() {
  std::string_view fresh;
  const bool has_enough = has_input();
  // Or thousands of pipelined requests would be served in one turn.
  if (has_enough && ++reads_in_a_row_ % reads_per_turn == 0) co_await home.yield();
  while (!has_enough && fresh.empty()) {
    if (has_ended_) co_return fresh;
    co_await await_input();
    SPACE_CO_TRY(arrived, read_now());
    fresh = arrived;
  }
  if (kept_.empty()) co_return fresh;
  std::string& joined = buffers().joined;
  joined.swap(kept_.append(fresh));
  release(kept_);
  co_return std::string_view(joined);
}

void wire::keep(std::string_view rest, bool needs_more) {
  kept_ = rest;
  needs_more_ = needs_more;
  count_held();
}

bool wire::is_quiet() {
  if (!is_watched_ || std::exchange(readable_->has_happened, false)) {
    is_watched_ = false;
    const auto fresh = has_ended_ ? std::string_view() : read_now();  // It may be only a ticket.
    if (!fresh || !fresh->empty()) has_ended_ = true;
  }
  if (has_ended_ || !kept_.empty()) return false;
  watch_input();
  return true;
}

task<> wire::until_gone() {
  for (;;) {
    co_await home.sleep_for(std::chrono::seconds(30));
    if (const int number = pending_error(socket_.get())) co_return socket_error(number);
  }
}

// ---- Output ----

void wire::encrypt(std::string_view text) {
  if (text.empty()) return;
  unsent_.reserve(unsent_.size() + text.size() + text.size() / 256 + 64);
  if (size_t count = 0;
      has_lost_output_ || ::SSL_write_ex(tls(), text.data(), text.size(), &count) != 1) {
    has_lost_output_ = true;
    ::ERR_clear_error();
  }
}

int wire::send_now() {
  const ssize_t sent =
      ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN ? 0 : errno;
  unsent_.erase(0, sent);
  return 0;
}

void wire::write(std::string_view text) {
  written_bytes += text.size();
  if (!tls_) {
    if (unsent_.empty() && text.size() > small_piece) {
      const ssize_t sent =
          ::send(socket_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      text.remove_prefix(std::max<ssize_t>(sent, 0));
    }
    unsent_ += text;
  } else if (unencrypted_.size() + text.size() <= small_piece) {
    unencrypted_ += text;
  } else {
    encrypt(std::exchange(unencrypted_, {}));
    encrypt(text);
  }
}

task<> wire::await_room() {
  const auto place = std::make_shared<parking>();
  watcher_.when_writable(home.waker(place));
  co_await parking::wait(*place);
  co_return {};
}

task<> wire::flush() {
  if (tls_) encrypt(std::exchange(unencrypted_, {}));
  while (!unsent_.empty() || has_lost_output_) {
    if (home.is_fenced()) co_await home.await_lease();
    if (const int number = has_lost_output_ ? EPROTO : send_now()) {
      release(unsent_);
      co_return socket_error(number);
    }
    count_held();
    if (!unsent_.empty()) co_await await_room();
  }
  release(unsent_);
  co_return {};
}

task<> wire::end_output() {
  if (tls_) {
    encrypt(std::exchange(unencrypted_, {}));
    if (::SSL_shutdown(tls()) < 0) ::ERR_clear_error();
  }
  SPACE_CO_CHECK(co_await flush());
  ::shutdown(socket_.get(), SHUT_WR);
  co_return {};
}

void wire::abort() { os::reset_on_close(socket_.get()); }

}  // namespace space::egress
