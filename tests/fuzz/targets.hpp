// What libFuzzer drives. A target aborts if a parser breaks its promise for an input.
#pragma once

#include <cassert>
#include <random>
#include <string_view>
#include <vector>

namespace space::fuzz {

void frames(std::string_view input);
void rules(std::string_view input);
void dns(std::string_view input);
void http(std::string_view input);
void scrubbing(std::string_view input);
void websocket(std::string_view input);
void tls_hello(std::string_view input);

using pieces = std::vector<std::string_view>;

/// As a network might deliver it. The same input is always cut the same way.
inline pieces cut_up(std::string_view input) {
  std::minstd_rand random(std::hash<std::string_view>()(input));
  const size_t longest = size_t{1} << random() % 8;
  pieces all;
  for (; !input.empty(); input.remove_prefix(all.back().size()))
    all.push_back(input.substr(0, 1 + random() % longest));
  return all;
}

}  // namespace space::fuzz
