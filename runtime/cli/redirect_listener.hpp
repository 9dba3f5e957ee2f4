// Receives a browser's return from an OAuth provider, on loopback (RFC 8252).
#pragma once

#include <functional>
#include <optional>

#include "runtime/client/tcp.hpp"

namespace space::cli {

/// Decoded. `query` is what follows a URL's "?".
std::optional<std::string> query_parameter(std::string_view query, std::string_view name);

/// Where the browser will come back to, and how to tell it from anybody else.
struct expected_redirect {
  bool is_ipv6 = false;
  uint16_t port = 0;
  std::string path;
  std::string state;

  /// From the authorisation request that the user is to open.
  static result<expected_redirect> of(std::string_view url);

  /// The query, if this HTTP request is the one.
  std::optional<std::string> match(std::string_view request) const;
};

/// Blocks until that request comes, and answers it with how `finish` went. Others get a 404.
result<> await_redirect(const tcp::listener& local, const expected_redirect& expected,
                        tcp::deadline until,
                        const std::function<result<>(const std::string& query)>& finish);

}  // namespace space::cli
