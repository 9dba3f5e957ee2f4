// SHA-256 for the client, where OpenSSL would slow every start.
#pragma once

#include <nettle/sha2.h>

#include <string>
#include <string_view>

#include "runtime/os/text.hpp"

namespace space {

constexpr std::string_view digest_prefix = "sha256:";

class digester {
 public:
  digester() { sha256_init(&state_); }

  void add(std::string_view data) {
    sha256_update(&state_, data.size(), reinterpret_cast<const uint8_t*>(data.data()));
  }

  /// The prefix and 64 hexadecimal digits. Call it once.
  std::string finish() {
    std::string raw(SHA256_DIGEST_SIZE, '\0');
    sha256_digest(&state_, raw.size(), reinterpret_cast<uint8_t*>(raw.data()));
    return std::string(digest_prefix) + to_hex(raw);
  }

 private:
  sha256_ctx state_{};
};

inline bool is_digest(std::string_view text) {
  return text.starts_with(digest_prefix) &&
         text.size() == digest_prefix.size() + 2 * SHA256_DIGEST_SIZE &&
         is_hex(text.substr(digest_prefix.size()));
}

inline std::string digest_of(std::string_view text) {
  digester hash;
  hash.add(text);
  return hash.finish();
}

}  // namespace space
