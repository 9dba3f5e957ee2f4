#include "runtime/client/port_forward.hpp"

#include <sys/socket.h>

#include <list>

#include "runtime/client/bulk_memory.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_remark_bytes = 1024;

/// The other side sees a reset unless this is undone, and so also if we are killed.
void reset_on_close(int socket, bool reset) {
  const linger how{.l_onoff = reset ? 1 : 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &how, sizeof how);
}

/// One connection, and the command that carries it. guest/port_relay.hpp is its other half.
class tunnel {
 public:
  tunnel(os::unique_fd socket, command relay)
      : socket_(std::move(socket)), relay_(std::move(relay)) {
    reset_on_close(socket_.get(), true);
  }

  pollfd wanted() const {
    const int events = (wants_input() ? POLLIN : 0) | (unsent_.empty() ? 0 : POLLOUT);
    // With both directions shut, poll would say POLLHUP for ever.
    return {events == 0 && has_shut_ ? -1 : socket_.get(), static_cast<short>(events)};
  }

  int pause_ms() const { return relay_.reconnect_pause_ms(); }

  /// Whether it goes on. `revents` are those of `wanted`.
  result<bool> advance(short revents, std::span<char> scratch) {
    SPACE_TRY(relay_.advance());
    if ((revents & POLLERR) != 0 || !pass_output()) return false;
    if ((revents & (POLLIN | POLLHUP)) != 0 && !pass_input(scratch)) return false;
    if (!relay_.reply() || !unsent_.empty()) return true;
    if (!has_shut_) SPACE_TRY(complaint());
    reset_on_close(socket_.get(), !has_shut_);
    return false;
  }

 private:
  bool wants_input() const { return !input_ended_ && relay_.has_input_room(); }

  bool pass_input(std::span<char> scratch) {
    if (!wants_input()) return true;
    const ssize_t count = ::recv(socket_.get(), scratch.data(), scratch.size(), 0);
    if (count < 0) return errno == EAGAIN || errno == EINTR;
    relay_.queue_input(bytes::copy_of({scratch.data(), static_cast<size_t>(count)}));
    input_ended_ = count == 0;
    if (input_ended_) relay_.end_input();
    return true;
  }

  bool pass_output() {
    while (!unsent_.empty() || take_output()) {
      const ssize_t count = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
      if (count < 0) return errno == EAGAIN || errno == EINTR;
      sent_bytes_ += count;
      unsent_ = unsent_.after(count);
    }
    if (!has_shut_ && !remarks_.empty() && remarks_ == concat(sent_bytes_, '\n')) {
      has_shut_ = true;
      ::shutdown(socket_.get(), SHUT_WR);
      reset_on_close(socket_.get(), false);
    }
    return true;
  }

  bool take_output() {
    while (std::optional<output_chunk> chunk = relay_.take_output()) {
      if (chunk->channel == channel::errors) {
        remarks_ += chunk->data.view().substr(0, max_remark_bytes - remarks_.size());
      } else if (!chunk->data.empty()) {
        unsent_ = std::move(chunk->data);
        return true;
      }
    }
    return false;
  }

  /// A reset by the server needs no words: it is passed on.
  result<> complaint() const {
    const pb::Exit& exit = relay_.reply()->exit();
    const std::string_view words = exit.message().empty() ? trim(remarks_) : exit.message();
    if (words.empty()) return {};
    return fail(code::INVALID, "in the sandbox: ", words);
  }

  os::unique_fd socket_;
  command relay_;
  bytes unsent_;
  uint64_t sent_bytes_ = 0;
  std::string remarks_;
  bool input_ended_ = false;
  bool has_shut_ = false;
};

pb::Exec connect_request(uint16_t port) {
  pb::Exec request;
  request.mutable_transfer()->set_direction(pb::Transfer::CONNECT);
  request.mutable_transfer()->add_arguments("port");
  request.mutable_transfer()->add_arguments(concat(port));
  return request;
}

}  // namespace

result<port_forward> port_forward::open(client node, const std::string& session, uint16_t port,
                                        std::function<void(const std::string&)> report) {
  port_forward opened(std::move(node), port);
  opened.session_ = SPACE_TRY(opened.node_.inspect(session)).id();
  opened.report_ = std::move(report);
  SPACE_TRY(opened.watch_session());
  return opened;
}

result<> port_forward::watch_session() {
  events_ = SPACE_TRY(node_.subscribe([id = session_, gone = is_removed_](const auto& event) {
    if (event.kind() == pb::Lifecycle::REMOVED && event.session() == id) *gone = true;
  }));
  SPACE_TRY(node_.inspect(session_));  // It may have gone just before.
  return {};
}

result<> port_forward::serve(const tcp::listener& local) {
  keep_freed_frames();
  const bytes scratch = bytes::allocate(max_data_bytes);
  std::list<tunnel> tunnels;
  std::vector<pollfd> watched;
  for (;;) {
    int timeout_ms = -1;
    watched.clear();
    for (const tunnel& open : tunnels) {
      watched.push_back(open.wanted());
      if (open.pause_ms() >= 0 && (timeout_ms < 0 || open.pause_ms() < timeout_ms)) {
        timeout_ms = open.pause_ms();
      }
    }
    watched.push_back(
        {tunnels.size() < max_forwarded_connections ? local.socket.get() : -1, POLLIN});
    node_.wait(watched, timeout_ms);

    if (!events_->advance() || events_->reply()) {
      // Unlike a subscription, this waits for a node that is restarting.
      result<> back = node_.inspect(session_).and_then([this](auto) { return watch_session(); });
      if (!back && back.error().code != code::NOT_FOUND) return back;
      if (!back) return {};
    }
    if (*is_removed_) return {};

    auto ready = watched.begin();
    for (auto open = tunnels.begin(); open != tunnels.end();) {
      const result<bool> goes_on =
          open->advance(ready++->revents, {scratch.data(), scratch.size()});
      if (!goes_on) report_(goes_on.error().message);
      open = goes_on.value_or(false) ? std::next(open) : tunnels.erase(open);
    }
    while (watched.back().revents != 0 && tunnels.size() < max_forwarded_connections) {
      os::unique_fd socket = local.accept();
      if (!socket && (errno == EMFILE || errno == ENFILE)) return os::fail_errno("accept");
      if (!socket) break;
      tunnels.emplace_back(std::move(socket),
                           SPACE_TRY(node_.exec(session_, connect_request(port_))));
    }
  }
}

}  // namespace space
