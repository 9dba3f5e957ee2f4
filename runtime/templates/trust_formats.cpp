#include "runtime/templates/trust_formats.hpp"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/sha.h>

#include <memory>

#include "runtime/os/text.hpp"

namespace space::trust {
namespace {

template <class Object>
using owned = std::unique_ptr<Object, void (*)(Object*)>;

constexpr std::string_view pem_begin = "-----BEGIN ";
constexpr std::string_view jks_start{"\xfe\xed\xfe\xed\0\0\0\2", 8};
// What Debian's hook would call it, so that it does not add it again.
constexpr const char* java_alias = "debian:space-sandbox.pem";

const unsigned char* raw(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// By the name that private_state gives it.
bool is_authority(std::string_view der) { return der.find("SPACE sandbox CA") != der.npos; }

/// Cuts the text before each block.
std::vector<std::string_view> pieces_of(std::string_view pem) {
  std::vector<std::string_view> pieces;
  for (; !pem.empty(); pem.remove_prefix(pieces.back().size()))
    pieces.push_back(pem.substr(0, pem.find(pem_begin, 1)));
  return pieces;
}

/// The certificate that a piece begins with, or "". The piece becomes what follows it.
std::string take_certificate(std::string_view& piece) {
  const owned<BIO> input(::BIO_new_mem_buf(piece.data(), static_cast<int>(piece.size())),
                         ::BIO_free_all);
  unsigned char* data = nullptr;
  long size = 0;
  const auto no_password = [](char*, int, int, void*) { return -1; };
  if (::PEM_bytes_read_bio(&data, &size, nullptr, PEM_STRING_X509_TRUSTED, input.get(), no_password,
                           nullptr) != 1) {
    return "";
  }
  std::string der(data, data + size);
  OPENSSL_free(data);
  piece.remove_prefix(piece.size() - ::BIO_ctrl_pending(input.get()));
  return der;
}

owned<X509> parse_certificate(std::string_view der) {
  const unsigned char* cursor = raw(der);
  return {::d2i_X509(nullptr, &cursor, static_cast<long>(der.size())), ::X509_free};
}

// ---- JKS, as sun.security.provider.JavaKeyStore writes it ----

std::string big_endian(uint64_t number, size_t width) {
  std::string digits(width, '\0');
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit, number >>= 8)
    *digit = static_cast<char>(number);
  return digits;
}

std::string jks_entry(const std::string& alias, const std::string& certificate) {
  return big_endian(2, 4) + big_endian(alias.size(), 2) + alias + big_endian(0, 8) +
         big_endian(5, 2) + "X.509" + big_endian(certificate.size(), 4) + certificate;
}

std::string jks_checksum(std::string_view body) {
  std::string text;
  for (const char letter : std::string_view("changeit")) text += big_endian(letter, 2);
  text.append("Mighty Aphrodite").append(body);
  std::string sum(SHA_DIGEST_LENGTH, '\0');
  ::SHA1(raw(text), text.size(), reinterpret_cast<unsigned char*>(sum.data()));
  return sum;
}

std::string jks_of(size_t count, const std::string& entries) {
  const std::string body = std::string(jks_start) + big_endian(count, 4) + entries;
  return body + jks_checksum(body);
}

struct jks_reader {
  std::string_view take(size_t size) {
    is_whole = is_whole && size <= rest.size();
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }
  size_t number(size_t width) {
    size_t value = 0;
    for (const unsigned char digit : take(width)) value = value << 8 | digit;
    return value;
  }
  std::string_view certificate() {
    take(number(2));
    return take(number(4));
  }

  std::string_view rest;
  bool is_whole = true;
};

std::optional<std::string> jks_with(std::string_view store, const std::string& authority) {
  constexpr size_t private_key = 1;
  const std::string_view body = store.substr(0, store.size() - SHA_DIGEST_LENGTH);
  if (!store.ends_with(jks_checksum(body))) return std::nullopt;
  jks_reader input{body};
  input.take(jks_start.size());
  std::string entries;
  size_t kept = 0;
  for (size_t left = input.number(4); left > 0 && input.is_whole; --left) {
    const std::string_view start = input.rest;
    const size_t kind = input.number(4);
    const std::string_view alias = input.take(input.number(2));
    input.take(8);
    if (kind == private_key) {
      input.take(input.number(4));
      for (size_t chain = input.number(4); chain > 0 && input.is_whole; --chain)
        input.certificate();
    } else if (is_authority(input.certificate()) || alias == java_alias) {
      continue;
    }
    entries += start.substr(0, start.size() - input.rest.size());
    ++kept;
  }
  if (!input.is_whole) return std::nullopt;
  return jks_of(kept + 1, entries + jks_entry(java_alias, authority));
}

// ---- PKCS #12, as cacerts is from JDK 18 on ----

void free_safes(STACK_OF(PKCS7) * safes) { sk_PKCS7_pop_free(safes, ::PKCS7_free); }
void free_bags(STACK_OF(PKCS12_SAFEBAG) * bags) {
  sk_PKCS12_SAFEBAG_pop_free(bags, ::PKCS12_SAFEBAG_free);
}

bool holds_authority(const PKCS12_SAFEBAG* bag) {
  unsigned char* data = nullptr;
  const int size = ::i2d_PKCS12_SAFEBAG(bag, &data);
  const bool holds = size > 0 && is_authority(std::string(data, data + size));
  OPENSSL_free(data);
  return holds;
}

bool add_trusted(STACK_OF(PKCS12_SAFEBAG) * bags, const std::string& certificate) {
  constexpr const char* trusted_key_usage = "2.16.840.1.113894.746875.1.1";
  const auto* any_use = reinterpret_cast<unsigned char*>(::OBJ_nid2obj(NID_anyExtendedKeyUsage));
  const owned<X509> parsed = parse_certificate(certificate);
  PKCS12_SAFEBAG* bag = parsed ? ::PKCS12_add_cert(&bags, parsed.get()) : nullptr;
  return bag != nullptr && ::PKCS12_add_friendlyname_asc(bag, java_alias, -1) == 1 &&
         ::PKCS12_add1_attr_by_txt(bag, trusted_key_usage, V_ASN1_OBJECT, any_use, -1) == 1;
}

std::optional<std::string> pkcs12_with(std::string_view store, const std::string& authority) {
  const unsigned char* cursor = raw(store);
  const owned<PKCS12> whole(::d2i_PKCS12(nullptr, &cursor, static_cast<long>(store.size())),
                            ::PKCS12_free);
  if (!whole || ::PKCS12_mac_present(whole.get()) != 0) return std::nullopt;
  const owned<STACK_OF(PKCS7)> safes(::PKCS12_unpack_authsafes(whole.get()), free_safes);
  if (sk_PKCS7_num(safes.get()) != 1) return std::nullopt;
  const owned<STACK_OF(PKCS12_SAFEBAG)> bags(::PKCS12_unpack_p7data(sk_PKCS7_value(safes.get(), 0)),
                                             free_bags);
  if (!bags) return std::nullopt;
  for (int index = sk_PKCS12_SAFEBAG_num(bags.get()) - 1; index >= 0; --index) {
    if (holds_authority(sk_PKCS12_SAFEBAG_value(bags.get(), index)))
      ::PKCS12_SAFEBAG_free(sk_PKCS12_SAFEBAG_delete(bags.get(), index));
  }
  PKCS7* safe = add_trusted(bags.get(), authority) ? ::PKCS12_pack_p7data(bags.get()) : nullptr;
  if (safe == nullptr) return std::nullopt;
  ::PKCS7_free(sk_PKCS7_shift(safes.get()));
  sk_PKCS7_push(safes.get(), safe);
  const owned<PKCS12> changed(::PKCS12_add_safes(safes.get(), 0), ::PKCS12_free);
  unsigned char* data = nullptr;
  const int size = changed ? ::i2d_PKCS12(changed.get(), &data) : 0;
  if (size <= 0) return std::nullopt;
  std::string encoded(data, data + size);
  OPENSSL_free(data);
  return encoded;
}

}  // namespace

std::vector<std::string> certificates_in(std::string_view pem) {
  std::vector<std::string> found;
  for (std::string_view piece : pieces_of(pem)) {
    if (std::string der = take_certificate(piece); !der.empty()) found.push_back(std::move(der));
  }
  return found;
}

std::string without_authorities(std::string_view pem) {
  std::string kept;
  for (const std::string_view piece : pieces_of(pem)) {
    std::string_view rest = piece;
    kept += is_authority(take_certificate(rest)) ? rest : piece;
  }
  return kept;
}

std::optional<std::string> subject_hash(const std::string& certificate) {
  const owned<X509> parsed = parse_certificate(certificate);
  if (!parsed) return std::nullopt;
  return to_hex(big_endian(::X509_subject_name_hash(parsed.get()), 4));
}

std::optional<std::string> java_store_with(std::string_view store, const std::string& authority) {
  return store.starts_with(jks_start) ? jks_with(store, authority) : pkcs12_with(store, authority);
}

std::string new_java_store(const std::vector<std::string>& certificates) {
  std::string entries;
  for (size_t index = 0; index < certificates.size(); ++index)
    entries += jks_entry("root-" + std::to_string(index), certificates[index]);
  return jks_of(certificates.size(), entries);
}

}  // namespace space::trust
