// IP addresses, and what kind of place each is. Pure.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "messages/result.hpp"

namespace space::egress {

/// IPv4 is held in its mapped form, ::ffff:a.b.c.d, so that either spelling is the same address.
struct address {
  std::array<uint8_t, 16> octets{};

  bool is_v4() const;
  bool is_loopback() const;
  std::string text() const;
  auto operator<=>(const address&) const = default;
};

address v4_address(uint32_t number);

/// Only the standard spellings: no octal, hexadecimal or short forms.
std::optional<address> parse_address(std::string_view text);

struct network {
  address base;
  size_t prefix_bits = 0;  // Of the mapped form.

  bool contains(const address& candidate) const;
};

/// "10.0.0.0/8", "fd00::/8", or one address.
result<network> parse_network(std::string_view text);

enum class address_kind {
  public_internet,
  private_network,  // Loopback too.
  forbidden,        // Link-local, cloud metadata, multicast and the like.
};

/// An IPv6 address that is translated to an IPv4 one is of that one's kind.
address_kind kind_of(const address& place);

}  // namespace space::egress
