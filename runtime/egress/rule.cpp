#include "runtime/egress/rule.hpp"

#include <algorithm>
#include <array>

#include "runtime/egress/address.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr uint16_t http_port = 80;
constexpr uint16_t https_port = 443;
constexpr size_t max_rule_bytes = 2048;
constexpr size_t max_host_bytes = 253;
constexpr size_t max_label_bytes = 63;
constexpr auto nowhere = std::string_view::npos;

constexpr std::array<std::pair<std::string_view, scheme>, 5> scheme_prefixes{
    {{"http://", scheme::http},
     {"https://", scheme::https},
     {"tcp://", scheme::tcp},
     {"ws://", scheme::http},
     {"wss://", scheme::https}}};

// So that "a.example b.example" is not read as a method and a host.
constexpr std::string_view known_methods =
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK "
    "UNLOCK REPORT SEARCH PURGE";

bool only_of(std::string_view text, std::string_view allowed) {
  return text.find_first_not_of(allowed) == nowhere;
}

bool matches_glob(std::string_view pattern, std::string_view text) {
  // Of a host's many rules, most end here within a few letters.
  const auto [in_pattern, in_text] = std::ranges::mismatch(
      pattern, text, [](char wanted, char given) { return wanted == given && wanted != '*'; });
  if (in_pattern == pattern.end()) return in_text == text.end();
  if (*in_pattern != '*') return false;
  const size_t first_star = in_pattern - pattern.begin();
  const size_t last_star = pattern.rfind('*');
  const std::string_view tail = pattern.substr(last_star + 1);
  text.remove_prefix(first_star);
  if (!text.ends_with(tail)) return false;
  text.remove_suffix(tail.size());
  for (const std::string_view part :
       split(pattern.substr(first_star, last_star - first_star), "*")) {
    const size_t found = text.find(part);
    if (found == nowhere) return false;
    text.remove_prefix(found + part.size());
  }
  return true;
}

result<std::vector<std::string>> parse_methods(std::string_view text) {
  static const auto known = split(known_methods, " ");
  std::vector<std::string> methods;
  for (const std::string_view given : split(text, ", \t|")) {
    std::string method(given);
    for (char& letter : method)
      letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
    if (std::ranges::count(known, method) == 0) {
      return fail(code::INVALID, in_quotes(given),
                  " is not an HTTP method; give each destination as a rule of its own");
    }
    if (std::ranges::count(methods, method) == 0) methods.push_back(std::move(method));
  }
  std::ranges::sort(methods);
  return methods;
}

result<std::string> parse_path(std::string_view path) {
  if (path == "/*") return "";
  if (path.find_first_of("?#") != nowhere)
    return fail(code::INVALID, "a rule cannot name a query, only a path");
  if (std::ranges::any_of(path, [](char each) { return each <= ' ' || each > '~'; }))
    return fail(code::INVALID, "write its path as it is sent, with %XX for special characters");
  if (is_ambiguous_path(path)) return fail(code::INVALID, "its path has . or .. in it");
  return std::string(path);
}

result<> parse_place(std::string_view place, rule& into) {
  const bool is_wildcard = place.starts_with("*.");
  if (place == "*") return fail(code::INVALID, "for any public web site, write @web");
  if (place.starts_with('.'))
    return fail(code::INVALID, "for all its subdomains, write *", printable(place));
  if (place.find('@') != nowhere) return fail(code::INVALID, "a rule takes no user or password");
  if (place.find('*', is_wildcard ? 1 : 0) != nowhere)
    return fail(code::INVALID, "a host may have * only as its whole first label");
  if (place.starts_with('[') || std::ranges::count(place, ':') > 1)
    return fail(code::INVALID, "a sandbox reaches an IPv6 host by its name, not its address");
  const destination named = SPACE_TRY(parse_authority(place.substr(is_wildcard ? 2 : 0)));
  const auto literal = parse_address(named.host);
  if (literal && is_wildcard) return fail(code::INVALID, "an address has no subdomains");
  if (literal && kind_of(*literal) == address_kind::forbidden)
    return fail(code::DENIED, "link-local, metadata and multicast addresses are always refused");
  if (named.host == "localhost" || (literal && named.host.starts_with("127."))) {
    return fail(code::INVALID, "that is the sandbox itself; for the node's loopback, write ",
                node_host, ':', named.port == 0 ? "PORT" : concat(named.port));
  }
  into.host = is_wildcard ? '.' + named.host : named.host;
  into.port = named.port;
  return {};
}

std::string spelling_of(const rule& parsed) {
  std::string text;
  for (const std::string& method : parsed.methods) text += method + ',';
  if (!text.empty()) text.back() = ' ';
  const auto* prefix = std::ranges::find(scheme_prefixes, parsed.scheme,
                                         [](const auto& each) { return each.second; });
  if (prefix != scheme_prefixes.end()) text += prefix->first;
  return concat(text, parsed.is_wildcard() ? "*" : "", parsed.host,
                parsed.port == 0 ? "" : concat(':', parsed.port), parsed.path);
}

result<rule> parse_trimmed(std::string_view text) {
  if (text.empty()) return fail(code::INVALID, "it is empty");
  if (text.size() > max_rule_bytes)
    return fail(code::LIMIT, "it is over ", max_rule_bytes, " bytes");
  if (lower_case(text) == "@web") return rule{.scheme = scheme::web, .text = "@web"};
  if (text[0] == '@') return fail(code::INVALID, "the only rule that starts with @ is @web");
  rule parsed;
  if (const size_t space = text.find_last_of(" \t"); space != nowhere) {
    parsed.methods = SPACE_TRY(parse_methods(text.substr(0, space)));
    text.remove_prefix(space + 1);
  }
  if (const size_t end = text.find("://"); end < text.find('/')) {
    const std::string given = lower_case(text.substr(0, end + 3));
    const auto* known =
        std::ranges::find(scheme_prefixes, given, [](const auto& each) { return each.first; });
    if (known == scheme_prefixes.end())
      return fail(code::INVALID, "for anything but HTTP and HTTPS, write tcp://HOST:PORT");
    parsed.scheme = known->second;
    text.remove_prefix(given.size());
  }
  const size_t slash = std::min(text.find('/'), text.size());
  if (text.substr(0, slash).find(',') != nowhere)
    return fail(code::INVALID, "give each destination as a rule of its own");
  SPACE_TRY(parse_place(text.substr(0, slash), parsed));
  if (parse_address(parsed.host) &&
      to_number<uint8_t>(text.substr(std::min(slash + 1, text.size()))).value_or(33) <= 32 &&
      parsed.port == 0 && parsed.scheme == scheme::either)
    return fail(code::INVALID, "a rule names one address, not a network");
  // A pasted URL ends in a slash that means nothing; after a method it means the front page.
  if (text.substr(slash) != "/" || !parsed.methods.empty())
    parsed.path = SPACE_TRY(parse_path(text.substr(slash)));
  if (parsed.scheme == scheme::tcp && parsed.port == 0)
    return fail(code::INVALID, "tcp:// needs a port");
  if (parsed.scheme == scheme::tcp && !(parsed.methods.empty() && parsed.path.empty()))
    return fail(code::INVALID, "tcp:// is not inspected, so it takes no method or path");
  if (parsed.host == node_host && parsed.port == 0)
    return fail(code::INVALID, node_host, " needs a port");
  if (parsed.port == (parsed.scheme == scheme::http ? http_port : https_port) &&
      (parsed.scheme == scheme::http || parsed.scheme == scheme::https) && parsed.host != node_host)
    parsed.port = 0;
  parsed.text = spelling_of(parsed);
  return parsed;
}

}  // namespace

bool destination::has_web_port() const { return port == http_port || port == https_port; }

bool rule::names(const std::string& other_host) const {
  if (other_host == node_host || (!is_wildcard() && scheme != scheme::web))
    return other_host == host;
  return other_host.ends_with(host);
}

bool rule::covers(const destination& target) const {
  if (!names(target.host)) return false;
  if (scheme == scheme::web) return target.has_web_port();
  if (port != 0) return target.port == port;
  if (scheme == scheme::either) return target.has_web_port();
  return target.port == (scheme == scheme::http ? http_port : https_port);
}

bool rule::admits(bool is_tls, std::string_view method, std::string_view request_path) const {
  if (scheme == (is_tls ? scheme::http : scheme::https)) return false;
  if (!path.empty() && (!matches_glob(path, request_path) || is_ambiguous_path(request_path)))
    return false;
  return methods.empty() || std::ranges::count(methods, method) > 0;
}

result<rule> parse_rule(std::string_view text) {
  auto parsed = parse_trimmed(trim(text));
  if (parsed) return parsed;
  // It may hold a password.
  const bool has_user = trim(text).find('@', 1) < text.find('/', text.find("//") + 2);
  return within(parsed.error(), "the rule ", has_user ? "with an @" : in_quotes(trim(text)));
}

result<rule> parse_secret_host(std::string_view text) {
  rule parsed = SPACE_TRY(parse_rule(text));
  if (parsed.is_inspected()) return parsed;
  return fail(code::INVALID, "a secret goes only into HTTP requests to named hosts, so not to ",
              parsed.text);
}

result<std::string> normal_host(std::string_view text) {
  std::string host = lower_case(text.substr(0, text.size() - (text.ends_with('.') ? 1 : 0)));
  if (std::ranges::any_of(host, [](char each) { return static_cast<uint8_t>(each) > '~'; }))
    return fail(code::INVALID, "write an international name in its xn-- form");
  const auto labels = split(host, ".");
  if (labels.empty() || host.size() > max_host_bytes ||
      !only_of(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.") ||
      std::ranges::count(host, '.') + 1 != std::ssize(labels) ||
      std::ranges::any_of(labels, [](auto label) { return label.size() > max_label_bytes; })) {
    return fail(code::INVALID, in_quotes(text), " is not a host name");
  }
  // Resolvers read 0x7f.1 and 2130706433 as addresses.
  const std::string_view last = labels.back();
  const bool is_numeric =
      only_of(last, "0123456789") || (last.starts_with("0x") && only_of(last, "x0123456789abcdef"));
  if (is_numeric && !parse_address(host))
    return fail(code::INVALID, in_quotes(text), " is not an address such as 10.1.2.3");
  return host;
}

result<destination> parse_authority(std::string_view text) {
  const size_t colon = text.find(':');
  destination parsed{SPACE_TRY(normal_host(text.substr(0, colon)))};
  if (colon == nowhere) return parsed;
  const std::string_view port = text.substr(colon + 1);
  parsed.port = only_of(port, "0123456789") ? to_number<uint16_t>(port).value_or(0) : 0;
  if (parsed.port == 0) return fail(code::INVALID, "the port must be from 1 to 65535");
  return parsed;
}

bool is_ambiguous_path(std::string_view path) {
  if (path.find_first_of(".%") == nowhere) return false;
  // Some servers decode twice, take a backslash for a slash, or drop what follows a semicolon.
  const std::string decoded = percent_decoded(percent_decoded(path));
  return std::ranges::any_of(split(decoded, "/\\"), [](std::string_view segment) {
    segment = trim(segment.substr(0, segment.find_first_of(std::string_view(";?#\0", 4))));
    return segment == "." || segment == "..";
  });
}

}  // namespace space::egress
