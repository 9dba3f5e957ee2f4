#include "runtime/audit/chain.hpp"

#include <openssl/hmac.h>

#include <memory>

#include "messages/result.hpp"

namespace space::audit {
namespace {

unsigned char* raw(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

void step_over(pb::AuditLink& link, std::string_view record) {
  // Looking the algorithm up takes longer than hashing a record.
  static EVP_MD* const algorithm = ::EVP_MD_fetch(nullptr, "SHA256", nullptr);
  thread_local const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(::EVP_MD_CTX_new(),
                                                                                ::EVP_MD_CTX_free);
  std::string& hash = *link.mutable_hash();
  hash.resize(hash_bytes);
  if (::EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1 ||
      ::EVP_DigestUpdate(context.get(), hash.data(), hash.size()) != 1 ||
      ::EVP_DigestUpdate(context.get(), record.data(), record.size()) != 1 ||
      ::EVP_DigestFinal_ex(context.get(), raw(hash), nullptr) != 1) {
    std::abort();  // Out of memory.
  }
  link.set_sequence(link.sequence() + 1);
}

std::string signer::mac(const std::string& type, std::string_view body) const {
  std::string text = concat(type, '\n', body);
  std::string made(hash_bytes, '\0');
  if (::HMAC(::EVP_sha256(), key_.data(), static_cast<int>(key_.size()), raw(text), text.size(),
             raw(made), nullptr) == nullptr) {
    std::abort();
  }
  return made;
}

std::string signer::sign(const google::protobuf::MessageLite& message) const {
  const std::string body = message.SerializeAsString();
  return body + mac(message.GetTypeName(), body);
}

bool signer::open(std::string_view row, google::protobuf::MessageLite& into) const {
  if (row.size() < hash_bytes) return false;
  const std::string_view body = row.substr(0, row.size() - hash_bytes);
  return into.ParseFromArray(body.data(), static_cast<int>(body.size())) &&
         row.ends_with(mac(into.GetTypeName(), body));
}

uint64_t signer::mark_of(std::string_view row) {
  uint64_t mark = 0;
  if (row.size() < hash_bytes) return mark;
  for (const unsigned char byte : row.substr(row.size() - hash_bytes, sizeof mark))
    mark = mark << 8 | byte;
  return mark;
}

}  // namespace space::audit
