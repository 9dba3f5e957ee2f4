#include "runtime/egress/upstream_proxy.hpp"

#include <algorithm>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {

bool upstream_proxy::serves(const std::string& host) const {
  const auto literal = parse_address(host);
  return host != node_host && std::ranges::none_of(exceptions, [&](const proxy_exception& each) {
           if (const auto* range = std::get_if<network>(&each))
             return literal && range->contains(*literal);
           return ('.' + host).ends_with('.' + std::get<std::string>(each));
         });
}

result<upstream_proxy> parse_proxy(std::string_view url) {
  constexpr std::string_view prefix = "http://";
  const failure malformed = fail(code::INVALID, "must be http://[USER:PASSWORD@]HOST:PORT");
  if (lower_case(url.substr(0, prefix.size())) != prefix) return malformed;
  url.remove_prefix(prefix.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  upstream_proxy proxy;
  if (const size_t at = url.rfind('@'); at != std::string_view::npos) {
    const std::string credentials = percent_decoded(url.substr(0, at));
    proxy.authorization = concat("Proxy-Authorization: Basic ", to_base64(credentials), "\r\n");
    proxy.credentials = needles({&credentials, 1});
    url.remove_prefix(at + 1);
  }
  proxy.place = parse_authority(url).value_or(destination());
  if (proxy.place.port == 0) return malformed;
  return proxy;
}

result<proxy_exception> parse_exception(std::string_view text) {
  if (const auto range = parse_network(text)) return *range;
  text.remove_prefix(std::min(text.find_first_not_of("*."), text.size()));
  return SPACE_TRY(normal_host(text));
}

}  // namespace space::egress
