// The HTTP proxy that a node itself may have to go through. Pure.
#pragma once

#include <variant>

#include "runtime/egress/address.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/egress/scrubber.hpp"

namespace space::egress {

/// A domain with its subdomains, or a network.
using proxy_exception = std::variant<std::string, network>;

struct upstream_proxy {
  destination place;
  std::string authorization;  // A whole header line, or empty.
  needles credentials;        // Its error pages may quote the request.
  std::vector<proxy_exception> exceptions;

  bool serves(const std::string& host) const;
};

/// http://[USER:PASSWORD@]HOST:PORT. An error never repeats the text.
result<upstream_proxy> parse_proxy(std::string_view url);

result<proxy_exception> parse_exception(std::string_view text);

}  // namespace space::egress
