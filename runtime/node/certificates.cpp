#include "runtime/node/certificates.hpp"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <array>
#include <vector>

namespace space {
namespace {

constexpr int decades_in_days = 30 * 365;

using extensions = std::vector<std::pair<int, const char*>>;

struct subject {
  std::string name;
  std::span<const std::string> hosts;
  extensions uses;
  int days;
};

bool add_extensions(X509* certificate, X509* issuer, const extensions& wanted) {
  X509V3_CTX context{};
  ::X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [kind, value] : wanted) {
    const owned<X509_EXTENSION> made(::X509V3_EXT_conf_nid(nullptr, &context, kind, value),
                                     ::X509_EXTENSION_free);
    if (!made || ::X509_add_ext(certificate, made.get(), -1) != 1) return false;
  }
  return true;
}

bool add_hosts(X509* certificate, std::span<const std::string> hosts) {
  const owned<GENERAL_NAMES> names(::GENERAL_NAMES_new(), ::GENERAL_NAMES_free);
  for (const std::string& host : hosts) {
    in6_addr unused{};
    const bool is_address = ::inet_pton(AF_INET, host.c_str(), &unused) == 1 ||
                            ::inet_pton(AF_INET6, host.c_str(), &unused) == 1;
    GENERAL_NAME* name = ::a2i_GENERAL_NAME(nullptr, nullptr, nullptr,
                                            is_address ? GEN_IPADD : GEN_DNS, host.c_str(), 0);
    if (name == nullptr) return false;
    sk_GENERAL_NAME_push(names.get(), name);
  }
  return hosts.empty() ||
         ::X509_add1_ext_i2d(certificate, NID_subject_alt_name, names.get(), 0, 0) == 1;
}

/// With no `issuer`, it signs itself.
result<signed_key> certify(const subject& holder, EVP_PKEY* existing, const signed_key* issuer) {
  constexpr int backdated_days = 2;  // For clocks that are behind.
  constexpr size_t longest_common_name = 64;
  if (existing != nullptr) ::EVP_PKEY_up_ref(existing);
  signed_key made{
      {existing != nullptr ? existing : ::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"),
       ::EVP_PKEY_free},
      {::X509_new(), ::X509_free}};
  X509* certificate = made.certificate.get();
  const signed_key& signer = issuer != nullptr ? *issuer : made;
  const std::string name = holder.name.substr(0, longest_common_name);
  uint64_t serial = 0;
  const bool done =
      made.key && certificate != nullptr && ::X509_set_version(certificate, X509_VERSION_3) == 1 &&
      ::RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1 &&
      ::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(certificate), serial) == 1 &&
      ::X509_time_adj_ex(::X509_getm_notBefore(certificate), -backdated_days, 0, nullptr) !=
          nullptr &&
      ::X509_time_adj_ex(::X509_getm_notAfter(certificate), holder.days, 0, nullptr) != nullptr &&
      ::X509_NAME_add_entry_by_txt(::X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                   0) == 1 &&
      ::X509_set_issuer_name(certificate, ::X509_get_subject_name(signer.certificate.get())) == 1 &&
      ::X509_set_pubkey(certificate, made.key.get()) == 1 &&
      add_extensions(certificate, signer.certificate.get(), holder.uses) &&
      add_hosts(certificate, holder.hosts) &&
      ::X509_sign(certificate, signer.key.get(), ::EVP_sha256()) > 0;
  if (done) return made;
  return fail(code::INTERNAL, "make a certificate: ", openssl_problem());
}

template <class Write>
std::string written(Write write) {
  const owned<BIO> memory(::BIO_new(::BIO_s_mem()), ::BIO_free_all);
  write(memory.get());
  BUF_MEM* contents = nullptr;
  BIO_get_mem_ptr(memory.get(), &contents);
  return {contents->data, contents->length};
}

owned<BIO> reader_of(const std::string& text) {
  return {::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free_all};
}

result<tls_identity> identity_of(const std::string& name, const signed_key& authority) {
  const pem_pair holder = SPACE_TRY(authority.issue(std::array{name}, decades_in_days)).to_pem();
  return tls_identity{authority.to_pem().certificate, holder.certificate, holder.key};
}

}  // namespace

// Strict verifiers, such as Python's since 3.13, insist on the key usage and key identifiers.
result<signed_key> signed_key::make_authority(const std::string& name) {
  const extensions uses{{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign,cRLSign"},
                        {NID_subject_key_identifier, "hash"}};
  return certify({name, {}, uses, decades_in_days}, nullptr, nullptr);
}

result<signed_key> signed_key::issue(std::span<const std::string> names, int days,
                                     EVP_PKEY* existing) const {
  const extensions uses{{NID_basic_constraints, "critical,CA:FALSE"},
                        {NID_key_usage, "critical,digitalSignature"},
                        {NID_ext_key_usage, "serverAuth,clientAuth"},
                        {NID_authority_key_identifier, "keyid"}};
  return certify({names.front(), names, uses, days}, existing, this);
}

result<signed_key> signed_key::from_pem(const pem_pair& text) {
  signed_key read{
      {::PEM_read_bio_PrivateKey(reader_of(text.key).get(), nullptr, nullptr, nullptr),
       ::EVP_PKEY_free},
      {::PEM_read_bio_X509(reader_of(text.certificate).get(), nullptr, nullptr, nullptr),
       ::X509_free}};
  if (read.key && read.certificate) return read;
  return fail(code::INVALID, "read a certificate and its key: ", openssl_problem());
}

pem_pair signed_key::to_pem() const {
  return {written([&](BIO* out) { ::PEM_write_bio_X509(out, certificate.get()); }),
          written([&](BIO* out) {
            ::PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

std::string openssl_problem() {
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "an unknown error";
}

result<node_identities> make_identities() {
  const signed_key authority = SPACE_TRY(signed_key::make_authority("SPACE cluster CA"));
  return node_identities{SPACE_TRY(identity_of("node", authority)),
                         SPACE_TRY(identity_of("operator", authority))};
}

}  // namespace space
