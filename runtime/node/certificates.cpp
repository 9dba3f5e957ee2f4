#include "runtime/node/certificates.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

namespace space {
namespace {

template <class Object>
using owned = std::unique_ptr<Object, void (*)(Object*)>;

struct signed_key {
  owned<EVP_PKEY> key{::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), ::EVP_PKEY_free};
  owned<X509> certificate{::X509_new(), ::X509_free};
};

/// With no `issuer`, makes an authority.
result<signed_key> issue(const char* name, long serial, const signed_key* issuer) {
  constexpr long a_year_s = 365L * 86400;
  signed_key made;
  X509* certificate = made.certificate.get();
  const signed_key& signer = issuer != nullptr ? *issuer : made;
  const owned<X509_EXTENSION> constraints(
      ::X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints,
                            issuer != nullptr ? "critical,CA:FALSE" : "critical,CA:TRUE"),
      ::X509_EXTENSION_free);
  const bool done =
      made.key && certificate != nullptr && constraints &&
      ::X509_set_version(certificate, X509_VERSION_3) == 1 &&
      ::ASN1_INTEGER_set(::X509_get_serialNumber(certificate), serial) == 1 &&
      ::X509_gmtime_adj(::X509_getm_notBefore(certificate), -a_year_s) != nullptr &&
      ::X509_gmtime_adj(::X509_getm_notAfter(certificate), 20 * a_year_s) != nullptr &&
      ::X509_NAME_add_entry_by_txt(::X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name), -1, -1, 0) == 1 &&
      ::X509_set_issuer_name(certificate, ::X509_get_subject_name(signer.certificate.get())) == 1 &&
      ::X509_set_pubkey(certificate, made.key.get()) == 1 &&
      ::X509_add_ext(certificate, constraints.get(), -1) == 1 &&
      ::X509_sign(certificate, signer.key.get(), ::EVP_sha256()) > 0;
  if (done) return made;
  return fail(code::INTERNAL,
              "make a certificate: ", ::ERR_error_string(::ERR_get_error(), nullptr));
}

template <class Write>
std::string to_pem(Write write) {
  const owned<BIO> memory(::BIO_new(::BIO_s_mem()), ::BIO_free_all);
  write(memory.get());
  BUF_MEM* contents = nullptr;
  BIO_get_mem_ptr(memory.get(), &contents);
  return {contents->data, contents->length};
}

tls_identity identity_of(const signed_key& holder, const signed_key& authority) {
  return {to_pem([&](BIO* out) { ::PEM_write_bio_X509(out, authority.certificate.get()); }),
          to_pem([&](BIO* out) { ::PEM_write_bio_X509(out, holder.certificate.get()); }),
          to_pem([&](BIO* out) {
            ::PEM_write_bio_PrivateKey(out, holder.key.get(), nullptr, nullptr, 0, nullptr,
                                       nullptr);
          })};
}

}  // namespace

result<node_identities> make_identities() {
  const signed_key authority = SPACE_TRY(issue("SPACE cluster CA", 1, nullptr));
  const signed_key node = SPACE_TRY(issue("node", 2, &authority));
  const signed_key of_operator = SPACE_TRY(issue("operator", 3, &authority));
  return node_identities{identity_of(node, authority), identity_of(of_operator, authority)};
}

}  // namespace space
