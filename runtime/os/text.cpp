#include "runtime/os/text.hpp"

#include <google/protobuf/stubs/common.h>
#include <sys/random.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace space {
namespace {

/// How many bytes the printable character at the start of `text` has, or zero.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length ||
      !google::protobuf::internal::IsStructurallyValidUTF8(std::string(text.substr(0, length)))) {
    return 0;
  }
  const bool is_c1_control = lead == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0;
  return is_c1_control ? 0 : length;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t start = text.find_first_not_of(blanks);
  if (start == std::string_view::npos) return {};
  return text.substr(start, text.find_last_not_of(blanks) - start + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xff));
  return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::optional<uint64_t> table_value(std::string_view table, std::string_view key) {
  for (const std::string_view line : split(table, "\n")) {
    if (!line.starts_with(key)) continue;
    const auto words = split(line, ": \t");
    if (words.size() >= 2 && words[0] == key) return to_number(words[1]);
  }
  return std::nullopt;
}

std::string to_hex(std::string_view raw) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  for (const char byte : raw) {
    hex += digits[(byte >> 4) & 15];
    hex += digits[byte & 15];
  }
  return hex;
}

bool is_hex(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string random_hex(size_t digits) {
  std::string raw((digits + 1) / 2, '\0');
  // Up to 256 bytes never come short.
  if (::getrandom(raw.data(), raw.size(), 0) != static_cast<ssize_t>(raw.size())) std::abort();
  return to_hex(raw).substr(0, digits);
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    safe += length > 0 ? std::string(text.substr(0, length)) : "\\x" + to_hex(text.substr(0, 1));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t longest = 300;
  return '\'' + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

}  // namespace space
