#include "runtime/client/connection.hpp"

#include <algorithm>
#include <vector>

#include "runtime/os/socket.hpp"

namespace space {
namespace {

constexpr auto dial_patience = std::chrono::seconds(15);
constexpr auto greeting_patience = std::chrono::seconds(2);
constexpr int silence_before_asking = 5;

result<std::shared_ptr<client_link>> over_local(result<os::unique_fd> socket) {
  if (socket) return std::make_shared<client_link>(std::move(*socket));
  const int cause = socket.error().system_error;
  if (cause == 0 || cause == EACCES) return failure(socket.error());
  return failure(error{
      code::INTERRUPTED,
      concat("cannot reach spaced (", socket.error().message, "): start it, or set SPACE_ADDR"),
      cause});
}

result<> await_greeting(client_link& fresh, tcp::deadline until) {
  for (;;) {
    fresh.wire.flush();
    fresh.receive();
    if (fresh.broken) return failure(*fresh.broken);
    if (fresh.wire.greeted()) return {};
    SPACE_TRY(tcp::await(fresh.wire.fd(), POLLIN, until));
  }
}

}  // namespace

void client_link::receive() {
  while (!broken) {
    auto arrived = wire.receive();
    if (arrived && *arrived) silent_seconds_ = 0;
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
  constexpr int second_ms = 1000;
  const bool times_silence = is_replaceable && (timeout_ms < 0 || timeout_ms >= second_ms);
  const int ready = ::poll(watched.data(), watched.size(), times_silence ? second_ms : timeout_ms);
  const bool any = ready > 0;
  if (ready == 0 && times_silence) note_silence();
  for (size_t index = 0; index < others.size(); ++index) {
    others[index].revents = any ? watched[index].revents : short{0};
  }
  if (any && (watched.back().revents & ~POLLOUT) != 0) receive();
}

// A node that is frozen or cut off closes nothing. It answers an empty request at once.
void client_link::note_silence() {
  if (++silent_seconds_ == silence_before_asking) std::ignore = wire.open(pb::Request());
  if (silent_seconds_ == 2 * silence_before_asking)
    broken = {code::INTERRUPTED, "spaced has fallen silent"};
}

result<std::shared_ptr<client_link>> connection::current_link() {
  std::shared_ptr<client_link>& link = links_[current_];
  // The node may have restarted while we were idle.
  if (link && link->inboxes.empty()) link->receive();
  if (link && !link->broken) return link;
  const auto last = std::exchange(link, nullptr);
  if (last && (last->broken->code != code::INTERRUPTED || addresses_.size() > 1))
    return failure(*last->broken);
  const node_address& address = addresses_[current_];
  link = SPACE_TRY(make_socket            ? over_local(make_socket())
                   : address.host.empty() ? over_local(os::connect_to(address.path))
                                          : dial_remote(address));
  link->is_replaceable = addresses_.size() > 1;
  if (!link->is_replaceable || link->wire.greeted()) return link;
  // A frozen spaced's socket still accepts. With no request sent yet, any can go to the next.
  const result<> greeted = await_greeting(*link, tcp::deadline::clock::now() + greeting_patience);
  if (greeted) return link;
  link = nullptr;
  return within(greeted.error(), "spaced at ", address.path);
}

result<std::shared_ptr<client_link>> connection::link() {
  auto found = current_link();
  for (size_t left = addresses_.size() > 1 ? addresses_.size() : 0;
       !found && found.error().code == code::INTERRUPTED && left > 0; --left) {
    move_on();
    found = current_link();
  }
  return found;
}

void connection::wait(std::span<pollfd> others, int timeout_ms) {
  constexpr int turn_ms = 10;  // Of each link, while streams are on several.
  std::vector<client_link*> in_use;
  for (size_t index = 0; index < links_.size(); ++index) {
    client_link* link = links_[index].get();
    if (link == nullptr || (link->inboxes.empty() && (link->broken || index != current_))) continue;
    in_use.push_back(link);
    const auto has_frames = [](const auto& inbox) { return !inbox.second.empty(); };
    if (link->broken || std::ranges::any_of(link->inboxes, has_frames)) timeout_ms = 0;
  }
  if (in_use.empty()) ::poll(others.data(), others.size(), timeout_ms);
  if (in_use.size() > 1 && timeout_ms != 0) timeout_ms = turn_ms;
  for (client_link* link : in_use) link->wait(others, timeout_ms);
}

result<std::shared_ptr<client_link>> connection::dial_remote(const node_address& address) {
  if (login_.api_key.empty()) {
    return fail(code::INVALID,
                "a remote node needs an API key in SPACE_API_KEY: its operator "
                "makes one with 'space key create'");
  }
  if (!trust_) trust_ = SPACE_TRY(load_trust(login_.ca_file));
  const std::string node = "spaced at " + address.host_and_port();
  const tcp::deadline until =
      tcp::deadline::clock::now() + dial_patience / std::min<ptrdiff_t>(std::ssize(addresses_), 4);
  auto socket = tcp::connect(address.host, address.port, until);
  if (!socket) return fail(code::INTERRUPTED, "cannot reach ", node, ": ", socket.error().message);
  auto tls = tls_stream::open(trust_, socket->get(), address.host, until);
  if (!tls) return within(tls.error(), node);

  auto fresh = std::make_shared<client_link>(std::move(*socket), std::move(*tls), login_.api_key);
  // A refused key, or a server that is not spaced, then fails here rather than in a request.
  if (const result<> greeted = await_greeting(*fresh, until); !greeted)
    return within(greeted.error(), node);
  return fresh;
}

}  // namespace space
