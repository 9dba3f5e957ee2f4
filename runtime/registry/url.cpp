#include "runtime/registry/url.hpp"

#include "runtime/egress/address.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

uint16_t usual_port(bool is_tls) { return is_tls ? 443 : 80; }

std::string bracketed(const std::string& host) {
  return host.find(':') == std::string::npos ? host : concat('[', host, ']');
}

/// Leaves a signed URL as it is, and yet cannot end a request's line.
std::string as_target(std::string_view text) {
  text = text.substr(0, text.find('#'));
  return concat(text.starts_with('/') ? "" : "/",
                egress::percent_encoded(text, R"(!"$%&'()*+,-./:;<=>?@[\]^_`{|}~)"));
}

}  // namespace

uint16_t url::port_to_dial() const { return port == 0 ? usual_port(is_tls) : port; }

std::string url::host_and_port() const { return concat(bracketed(host), ':', port_to_dial()); }

std::string url::authority() const {
  return port_to_dial() == usual_port(is_tls) ? bracketed(host) : host_and_port();
}

std::string url::origin() const { return concat(is_tls ? "https://" : "http://", authority()); }

bool url::is_loopback() const {
  const auto literal = egress::parse_address(host);
  return literal ? literal->is_loopback() : host == "localhost";
}

result<url> parse_host(std::string_view text) {
  if (!text.starts_with('[')) {
    const egress::destination place = SPACE_TRY(egress::parse_authority(text));
    return url{.host = place.host, .port = place.port};
  }
  const size_t end = text.find(']');
  const auto literal = egress::parse_address(text.substr(1, end - 1));
  const std::string_view rest = end == text.npos ? text : text.substr(end + 1);
  const uint16_t port = rest.starts_with(':') ? to_number<uint16_t>(rest.substr(1)).value_or(0) : 0;
  if (!literal || (!rest.empty() && port == 0)) {
    return fail(code::INVALID, in_quotes(text), " is not an address such as [fd00::1]:5000");
  }
  return url{.host = literal->text(), .port = port};
}

result<url> parse_url(std::string_view text) {
  const size_t mark = text.find("://");
  const std::string scheme = mark == text.npos ? "" : lower_case(text.substr(0, mark));
  if (scheme != "http" && scheme != "https") {
    return fail(code::INVALID, "it is not an http:// or https:// URL");
  }
  text.remove_prefix(mark + 3);
  const std::string_view authority = text.substr(0, text.find_first_of("/?#"));
  if (authority.find('@') != text.npos) return fail(code::INVALID, "it has a user or a password");
  url parsed = SPACE_TRY(parse_host(authority));
  parsed.is_tls = scheme == "https";
  parsed.target = as_target(text.substr(authority.size()));
  return parsed;
}

result<url> resolve(const url& base, std::string_view location) {
  if (location.starts_with("//")) {
    return parse_url(concat(base.is_tls ? "https:" : "http:", location));
  }
  if (location.find(':') < location.find_first_of("/?#")) return parse_url(location);
  std::string start = base.target.substr(0, base.target.find('?'));
  if (location.starts_with('/')) {
    start.clear();
  } else if (!location.starts_with('?')) {
    start.resize(start.rfind('/') + 1);
  }
  url next = base;
  next.target = as_target(concat(start, location));
  return next;
}

}  // namespace space::registry
