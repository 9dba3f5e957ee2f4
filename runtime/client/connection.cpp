#include "runtime/client/connection.hpp"

#include <algorithm>
#include <vector>

#include "runtime/os/socket.hpp"

namespace space {
namespace {

constexpr auto dial_patience = std::chrono::seconds(15);

}  // namespace

void client_link::receive() {
  while (!broken) {
    auto arrived = wire.receive();
    if (!arrived) {
      broken = arrived.error();
    } else if (!*arrived) {
      return;
    } else if (const auto inbox = inboxes.find((*arrived)->stream); inbox != inboxes.end()) {
      inbox->second.push_back(std::move(**arrived));
    }
  }
}

void client_link::wait(std::span<pollfd> others, int timeout_ms) {
  wire.flush();
  std::vector<pollfd> watched(others.begin(), others.end());
  watched.push_back(
      {wire.fd(), static_cast<short>(POLLIN | (wire.wants_to_write() ? POLLOUT : 0))});
  const bool any = ::poll(watched.data(), watched.size(), timeout_ms) > 0;
  for (size_t index = 0; index < others.size(); ++index) {
    others[index].revents = any ? watched[index].revents : short{0};
  }
  if (any && (watched.back().revents & ~POLLOUT) != 0) receive();
}

result<std::shared_ptr<client_link>> connection::link() {
  // The node may have restarted while we were idle.
  if (link_ && link_->inboxes.empty()) link_->receive();
  if (!link_ || link_->broken) {
    if (link_ && link_->broken->code != code::INTERRUPTED) {
      return failure(*std::exchange(link_, nullptr)->broken);
    }
    link_ = SPACE_TRY(address_.host.empty() ? dial_local() : dial_remote());
  }
  return link_;
}

void connection::wait(std::span<pollfd> others, int timeout_ms) {
  if (!link_ || (link_->broken && link_->inboxes.empty())) {
    ::poll(others.data(), others.size(), timeout_ms);
    return;
  }
  const auto has_frames = [](const auto& inbox) { return !inbox.second.empty(); };
  const bool has_news = link_->broken || std::ranges::any_of(link_->inboxes, has_frames);
  link_->wait(others, has_news ? 0 : timeout_ms);
}

result<std::shared_ptr<client_link>> connection::dial_local() const {
  auto socket = make_socket ? make_socket() : os::connect_to(address_.path);
  if (socket) return std::make_shared<client_link>(std::move(*socket));
  const int cause = socket.error().system_error;
  if (cause == 0 || cause == EACCES) return failure(socket.error());
  return failure(error{
      code::INTERRUPTED,
      concat("cannot reach spaced (", socket.error().message, "): start it, or set SPACE_ADDR"),
      cause});
}

result<std::shared_ptr<client_link>> connection::dial_remote() {
  if (login_.api_key.empty()) {
    return fail(code::INVALID,
                "a remote node needs an API key in SPACE_API_KEY: its operator "
                "makes one with 'space key create'");
  }
  if (!trust_) trust_ = SPACE_TRY(load_trust(login_.ca_file));
  const std::string node = "spaced at " + address_.host_and_port();
  const tcp::deadline until = tcp::deadline::clock::now() + dial_patience;
  auto socket = tcp::connect(address_.host, address_.port, until);
  if (!socket) return fail(code::INTERRUPTED, "cannot reach ", node, ": ", socket.error().message);
  auto tls = tls_stream::open(trust_, socket->get(), address_.host, until);
  if (!tls) return within(tls.error(), node);

  auto fresh = std::make_shared<client_link>(std::move(*socket), std::move(*tls), login_.api_key);
  // A refused key, or a server that is not spaced, then fails here rather than in a request.
  for (;;) {
    fresh->wire.flush();
    fresh->receive();
    if (fresh->broken) return within(*fresh->broken, node);
    if (fresh->wire.greeted()) return fresh;
    const result<> readable = tcp::await(fresh->wire.fd(), POLLIN, until);
    if (!readable) return within(readable.error(), node);
  }
}

}  // namespace space
