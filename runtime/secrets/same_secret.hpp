#pragma once

#include <openssl/crypto.h>

#include <string_view>

namespace space::secrets {

/// The time that it takes tells nothing of where they differ.
inline bool is_same_secret(std::string_view first, std::string_view second) {
  return first.size() == second.size() &&
         ::CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

}  // namespace space::secrets
