#include "runtime/egress/resolver.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>

#include "runtime/os/tcp.hpp"

namespace space::egress {
namespace {

std::optional<address> address_in(const sockaddr* given) {
  address found;
  if (given != nullptr && given->sa_family == AF_INET6) {
    std::memcpy(found.octets.data(), &reinterpret_cast<const sockaddr_in6*>(given)->sin6_addr,
                sizeof found.octets);
  } else if (given != nullptr && given->sa_family == AF_INET) {
    found = v4_address(ntohl(reinterpret_cast<const sockaddr_in*>(given)->sin_addr.s_addr));
  } else {
    return std::nullopt;
  }
  return found;
}

result<std::vector<address>> look_up(const std::string& host) {
  if (host == node_host)
    return std::vector{v4_address(INADDR_LOOPBACK), parse_address("::1").value()};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &first))
    return fail(code::NOT_FOUND, "the node cannot resolve ", host, ": ", ::gai_strerror(status));
  std::vector<address> all;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    if (const auto found = address_in(each->ai_addr)) all.push_back(*found);
  }
  ::freeaddrinfo(first);
  return all;
}

result<std::vector<address>> own_addresses() {
  ifaddrs* first = nullptr;
  SPACE_SYS(::getifaddrs(&first), "list the node's addresses");
  std::vector<address> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto found = address_in(each->ifa_addr)) all.push_back(*found);
  }
  ::freeifaddrs(first);
  return all;
}

}  // namespace

result<std::vector<located>> resolve(const std::string& host) {
  const std::vector<address> places = SPACE_TRY(look_up(host));
  const std::vector<address> own = SPACE_TRY(own_addresses());
  std::vector<located> all;
  all.reserve(places.size());
  for (const address& place : places)
    all.push_back({place, place.is_loopback() || std::ranges::count(own, place) > 0});
  // One of the other family comes second, in case the first family is broken.
  const auto other = std::ranges::find_if(
      all, [&](const located& each) { return each.place.is_v4() != all[0].place.is_v4(); });
  if (other != all.end()) std::rotate(all.begin() + 1, other, other + 1);
  return all;
}

result<os::unique_fd> begin_connecting(const address& place, uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, std::span(place.octets).last(sizeof v4.sin_addr).data(),
              sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, place.octets.data(), sizeof v6.sin6_addr);
  const auto* where =
      place.is_v4() ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
  os::unique_fd socket = SPACE_FD(
      ::socket(where->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  os::tune_tcp(socket.get());
  if (::connect(socket.get(), where, place.is_v4() ? sizeof v4 : sizeof v6) != 0 &&
      errno != EINPROGRESS)
    return fail(code::INTERRUPTED, ::strerrordesc_np(errno));
  return socket;
}

}  // namespace space::egress
