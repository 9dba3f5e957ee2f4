#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace space {

/// As one word of a POSIX shell, for a command that the user is to paste.
inline std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](char each) {
    return std::isalnum(static_cast<unsigned char>(each)) != 0 ||
           std::string_view("%+,-./:=@_").find(each) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char each : word) quoted += each == '\'' ? std::string("'\\''") : std::string(1, each);
  return quoted + '\'';
}

}  // namespace space
