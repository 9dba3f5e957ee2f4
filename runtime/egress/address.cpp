#include "runtime/egress/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr size_t v4_offset = 12;
constexpr address v4_base{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};

class network_list {
 public:
  explicit network_list(std::string_view text) {
    for (const std::string_view each : split(text, " \n"))
      networks_.push_back(parse_network(each).value());
  }

  bool contains(const address& place) const {
    return std::ranges::any_of(networks_, [&](const network& in) { return in.contains(place); });
  }

 private:
  std::vector<network> networks_;
};

address v4_at(const address& outer, size_t offset) {
  address inner = v4_base;
  std::copy_n(outer.octets.begin() + offset, 4, inner.octets.begin() + v4_offset);
  return inner;
}

}  // namespace

bool address::is_v4() const { return network{v4_base, v4_offset * 8}.contains(*this); }

bool address::is_loopback() const {
  static const network_list loopback("127.0.0.0/8 ::1");
  return loopback.contains(*this);
}

address v4_address(uint32_t number) {
  address made = v4_base;
  number = htonl(number);
  std::memcpy(&made.octets[v4_offset], &number, sizeof number);
  return made;
}

std::string address::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &octets.at(is_v4() ? v4_offset : 0),
                     buffer.data(), buffer.size());
}

std::optional<address> parse_address(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  address found = v4_base;
  if (::inet_pton(AF_INET, terminated.c_str(), &found.octets[v4_offset]) == 1) return found;
  if (::inet_pton(AF_INET6, terminated.c_str(), found.octets.data()) == 1) return found;
  return std::nullopt;
}

bool network::contains(const address& candidate) const {
  const size_t whole = prefix_bits / 8;
  const size_t rest = prefix_bits % 8;
  return std::equal(base.octets.begin(), base.octets.begin() + whole, candidate.octets.begin()) &&
         (rest == 0 || (base.octets[whole] ^ candidate.octets[whole]) >> (8 - rest) == 0);
}

result<network> parse_network(std::string_view text) {
  const size_t slash = text.find('/');
  const auto base = parse_address(trim(text.substr(0, slash)));
  const size_t all_bits = text.find(':') == std::string_view::npos ? 32 : 128;
  const auto bits = slash == std::string_view::npos ? all_bits : to_number(text.substr(slash + 1));
  if (!base || !bits || *bits > all_bits)
    return fail(code::INVALID, in_quotes(text), " is not a network such as 10.0.0.0/8");
  return network{*base, *bits + 128 - all_bits};
}

// From IANA's registries of special-purpose addresses, and the clouds' metadata services.
address_kind kind_of(const address& place) {
  static const network_list nat64("64:ff9b::/96 64:ff9b:1::/48");
  static const network_list six_to_four("2002::/16");
  static const network_list forbidden(R"(
    0.0.0.0/8 169.254.0.0/16 224.0.0.0/4 255.255.255.255 ::/96 fe80::/10 ff00::/8
    100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::/32 fd20:ce::254 fd00:c1::a9fe:a9fe)");
  static const network_list special(R"(
    10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4
    2001::/23 2001:db8::/32 3fff::/20)");
  static const network_list global_v6("2000::/3");
  if (nat64.contains(place)) return kind_of(v4_at(place, v4_offset));
  if (six_to_four.contains(place)) return kind_of(v4_at(place, 2));
  if (place.is_loopback()) return address_kind::private_network;
  if (forbidden.contains(place)) return address_kind::forbidden;
  const bool is_public = !special.contains(place) && (place.is_v4() || global_v6.contains(place));
  return is_public ? address_kind::public_internet : address_kind::private_network;
}

}  // namespace space::egress
