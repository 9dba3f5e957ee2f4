#include "guest/gateway.hpp"

#include <arpa/inet.h>

#include "messages/guest_contract.hpp"

namespace space::guest {

void gateway::advance(os::poll_set& waits) {
  waits.watch(guest_contract::resolver_fd, POLLIN, [this] { answer_queries(); });
}

void gateway::answer_queries() {
  constexpr int queries_per_turn = 16;
  for (int count = 0; count < queries_per_turn; ++count) {
    std::array<char, 512> query;
    sockaddr_in asker{};
    auto* place = reinterpret_cast<sockaddr*>(&asker);
    socklen_t place_size = sizeof asker;
    const ssize_t size =
        ::recvfrom(guest_contract::resolver_fd, query.data(), query.size(), 0, place, &place_size);
    if (size < 0) return;
    const std::string answer = answer_query({query.data(), static_cast<size_t>(size)}, names_);
    if (!answer.empty())
      ::sendto(guest_contract::resolver_fd, answer.data(), answer.size(), 0, place, place_size);
  }
}

bool gateway::can_offer(const os::link& node, uint32_t stream) {
  return node.has_room(stream) && node.attached() < os::link::max_attached;
}

void gateway::offer_connections(os::link& node, uint32_t stream) {
  for (size_t count = 0; count < os::link::max_attached && can_offer(node, stream); ++count) {
    os::unique_fd socket(
        ::accept4(guest_contract::outbound_fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) return;
    sockaddr_in wanted{};
    socklen_t size = sizeof wanted;
    ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&wanted), &size);
    const uint32_t address = ntohl(wanted.sin_addr.s_addr);
    if (address == guest_contract::resolver_address) continue;  // No answer is too long for UDP.
    pb::Event event;
    pb::Dial& dial = *event.mutable_dial();
    dial.set_host(names_.name_of(address));
    if (dial.host().empty()) dial.set_host(::inet_ntoa(wanted.sin_addr));
    dial.set_port(ntohs(wanted.sin_port));
    dial.set_socket_cookie(node.attach(std::move(socket)));
    node.send(event_frame(stream, event));
  }
}

}  // namespace space::guest
