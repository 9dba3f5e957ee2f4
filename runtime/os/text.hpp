// Text as the kernel writes it and as people read it.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace space {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// The non-empty parts between any of `separators`. They point into `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// The whole of `text`, but for surrounding space, as a decimal number.
template <class Number = uint64_t>
std::optional<Number> to_number(std::string_view text) {
  text = trim(text);
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// The number after `key` in a table such as /proc/meminfo or memory.stat.
std::optional<uint64_t> table_value(std::string_view table, std::string_view key);

std::string to_hex(std::string_view raw);

/// Not empty, and only of lower-case hexadecimal digits.
bool is_hex(std::string_view text);

/// `digits` hexadecimal digits from the kernel's random source.
std::string random_hex(size_t digits);

/// Safe for a terminal or a log: control characters and invalid UTF-8 become \xNN.
std::string printable(std::string_view text);

/// `printable`, cut short if long, in single quotes: for naming input in an error.
std::string in_quotes(std::string_view text);

}  // namespace space
