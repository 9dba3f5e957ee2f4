#include <algorithm>

#include "runtime/egress/upstream_proxy.hpp"
#include "tests/fuzz/targets.hpp"

namespace space::fuzz {

void rules(std::string_view input) {
  using namespace egress;
  const auto is_control = [](char each) { return static_cast<uint8_t>(each) < ' '; };
  if (const auto host = normal_host(input)) assert(normal_host(*host) == *host);
  if (const auto proxy = parse_proxy(input))
    assert(std::ranges::count_if(proxy->authorization, is_control) <= 2);
  if (const auto range = parse_network(input)) assert(range->contains(range->base));

  const result<rule> parsed = parse_rule(input);
  assert(std::ranges::none_of(parsed ? parsed->text : parsed.error().message, is_control));
  if (!parsed) return;
  const rule again = parse_rule(parsed->text).value();
  const auto meaning = [](const rule& of) {
    return std::tie(of.text, of.scheme, of.host, of.port, of.methods, of.path);
  };
  assert(meaning(again) == meaning(*parsed));
  if (parsed->path.empty()) return;
  const bool is_tls = parsed->scheme != scheme::http;
  const std::string method = parsed->methods.empty() ? "GET" : parsed->methods[0];
  assert(parsed->admits(is_tls, method, parsed->path));
  assert(!parsed->admits(is_tls, method, parsed->path + "/../other"));
}

}  // namespace space::fuzz
