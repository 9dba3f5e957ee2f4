// The URLs that a registry is asked at, and that it points to. Pure.
#pragma once

#include <string>

#include "messages/result.hpp"

namespace space::registry {

struct url {
  bool is_tls = true;
  std::string host;   // In lower case, without brackets.
  uint16_t port = 0;  // Zero is the scheme's own.
  std::string target = "/";

  uint16_t port_to_dial() const;
  std::string host_and_port() const;

  /// As a Host header has it: with no port if that is the scheme's own.
  std::string authority() const;

  /// All but the target. Errors name only this, since a query may hold a signature.
  std::string origin() const;

  bool is_loopback() const;
};

/// HOST, HOST:PORT, [IPv6] or [IPv6]:PORT.
result<url> parse_host(std::string_view text);

/// Only http:// and https://, with no user.
result<url> parse_url(std::string_view text);

/// Where a Location header leads.
result<url> resolve(const url& base, std::string_view location);

}  // namespace space::registry
