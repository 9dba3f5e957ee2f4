// The rules that open a sandbox's network, as docs/network.md describes them. Pure.
#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::egress {

/// Stands for the node's own loopback.
constexpr std::string_view node_host = "host.space.internal";

/// Where a program in a sandbox wants to go.
struct destination {
  std::string host;  // As `normal_host` gives it.
  uint16_t port = 0;

  std::string text() const { return concat(host, ':', port); }
  bool has_web_port() const;
  auto operator<=>(const destination&) const = default;
};

enum class scheme {
  either,  // HTTP or HTTPS.
  http,
  https,
  tcp,
  web,  // `@web`
};

struct rule {
  egress::scheme scheme = scheme::either;
  std::string host;   // For a wildcard, with the leading dot.
  uint16_t port = 0;  // Zero is the scheme's own.
  std::vector<std::string> methods;
  std::string path;  // In which `*` is any text. Empty is any.
  std::string text;  // One spelling for all that mean the same.

  bool is_wildcard() const { return host.starts_with('.'); }
  bool is_inspected() const { return scheme != scheme::tcp && scheme != scheme::web; }
  bool names(const std::string& other_host) const;
  bool covers(const destination& target) const;

  /// `request_path` has no query.
  bool admits(bool is_tls, std::string_view method, std::string_view request_path) const;
};

result<rule> parse_rule(std::string_view text);

/// A rule that a secret can be bound to: an inspected one.
result<rule> parse_secret_host(std::string_view text);

/// A name in lower case with no final dot, or an IPv4 address in its one standard spelling.
result<std::string> normal_host(std::string_view text);

/// HOST or HOST:PORT. The port is zero if there is none.
result<destination> parse_authority(std::string_view text);

/// Whether servers may take it for another path, by `..` in any disguise.
bool is_ambiguous_path(std::string_view path);

}  // namespace space::egress
