#include "runtime/egress/encodings.hpp"

#include <openssl/evp.h>

#include <charconv>

namespace space::egress {
namespace {

unsigned char* octets(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

std::string to_base64(std::string_view raw) {
  std::string text((raw.size() + 2) / 3 * 4, '\0');
  ::EVP_EncodeBlock(octets(text), octets(raw), static_cast<int>(raw.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find('='));
  if (text.find_first_not_of('=', digits.size()) != text.npos || digits.size() % 4 == 1)
    return std::nullopt;
  const std::string padded = std::string(digits).append((4 - digits.size() % 4) % 4, '=');
  std::string raw(padded.size(), '\0');
  const int size = ::EVP_DecodeBlock(octets(raw), octets(padded), static_cast<int>(padded.size()));
  // OpenSSL skips space at either end, and then gives less.
  if (size != std::ssize(padded) / 4 * 3) return std::nullopt;
  raw.resize(digits.size() * 3 / 4);
  return raw;
}

std::string percent_encoded(std::string_view raw, std::string_view kept) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string text;
  for (const char each : raw) {
    const auto octet = static_cast<unsigned char>(each);
    if (std::isalnum(octet) != 0 || kept.find(each) != std::string_view::npos) {
      text += each;
    } else {
      text += {'%', digits[octet / 16], digits[octet % 16]};
    }
  }
  return text;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char value = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, value, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(value) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

}  // namespace space::egress
