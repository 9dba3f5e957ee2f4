#include "runtime/cli/harmless_text.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace space::cli {

std::string harmless_text::feed(std::string_view piece) {
  constexpr size_t longest_cut_character = 3;
  pending_ += piece;
  auto starts_long_character = [](char byte) { return (byte & 0xc0) == 0xc0; };
  size_t whole = pending_.size();
  for (size_t at = whole - std::min(whole, longest_cut_character); at < pending_.size(); ++at) {
    if (starts_long_character(pending_[at])) whole = at;
  }
  return release(whole);
}

std::string harmless_text::finish() { return release(pending_.size()); }

std::string harmless_text::release(size_t length) {
  std::string safe;
  for (std::string_view rest(pending_.data(), length); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("\n\t"), rest.size());
    safe += printable(rest.substr(0, end));
    safe += rest.substr(end, 1);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  pending_.erase(0, length);
  return safe;
}

}  // namespace space::cli
