#include "runtime/registry/challenge.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

void skip_any(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return taken;
}

std::string take_value(std::string_view& text) {
  if (!text.starts_with('"')) return std::string(take_until(text, ", \t"));
  std::string value;
  size_t at = 1;
  for (; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\' && at + 1 < text.size()) ++at;
    value += text[at];
  }
  text.remove_prefix(std::min(at + 1, text.size()));
  return value;
}

}  // namespace

std::map<std::string, challenge> parse_challenges(std::string_view text) {
  std::map<std::string, challenge> found;
  std::string scheme;
  for (skip_any(text, ", \t"); !text.empty(); skip_any(text, ", \t")) {
    const std::string word = lower_case(take_until(text, "=, \t"));
    skip_any(text, " \t");
    if (text.starts_with('=')) {
      skip_any(text, "= \t");
      found[scheme].emplace(word, take_value(text));
    } else {
      scheme = word;
      found.try_emplace(scheme);
    }
  }
  return found;
}

}  // namespace space::registry
