#include "runtime/templates/sha256.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "runtime/os/text.hpp"

namespace space {

sha256::sha256()
    : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free),
      is_working_(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1) {}

void sha256::add(std::string_view data) {
  is_working_ = is_working_ && EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1;
}

result<std::string> sha256::finish() {
  std::string raw(SHA256_DIGEST_LENGTH, '\0');
  auto* out = reinterpret_cast<unsigned char*>(raw.data());
  if (!is_working_ || EVP_DigestFinal_ex(context_.get(), out, nullptr) != 1) {
    return fail(code::UNSUPPORTED, "OpenSSL cannot compute SHA-256");
  }
  return "sha256:" + to_hex(raw);
}

}  // namespace space
