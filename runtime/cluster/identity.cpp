#include "runtime/cluster/identity.hpp"

#include <openssl/pem.h>
#include <sys/stat.h>

#include <array>
#include <map>

#include "runtime/node/session_rules.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::cluster {
namespace {

constexpr const char* authority_file = "ca.pem";
constexpr const char* authority_key_file = "ca.key";
constexpr const char* certificate_file = "certificate.pem";
constexpr const char* private_key_file = "key.pem";
constexpr int identity_days = 3650;
constexpr size_t master_key_digits = 64;

result<std::string> read_in(const std::string& folder, const char* name) {
  return os::read_file(AT_FDCWD, concat(folder, '/', name));
}

result<> write_folder(const std::string& path, const std::map<const char*, std::string>& files) {
  if (!os::list_folder(AT_FDCWD, path).value_or(std::vector<std::string>()).empty())
    return fail(code::EXISTS, in_quotes(path), " is not empty; name a new folder");
  SPACE_TRY(os::make_folder(AT_FDCWD, path, 0700));
  const auto folder = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  for (const auto& [name, contents] : files)
    SPACE_TRY(os::replace_file(folder.get(), name, contents, 0600));
  return {};
}

}  // namespace

result<> make_authority_folder(const std::string& folder, const std::string& key_file) {
  const std::string master_key =
      key_file.empty() ? random_hex(master_key_digits)
                       : lower_case(trim(SPACE_TRY(os::read_file(AT_FDCWD, key_file))));
  if (master_key.size() != master_key_digits || !is_hex(master_key))
    return fail(code::INVALID, in_quotes(key_file), " does not hold 64 hexadecimal digits");
  const pem_pair authority =
      SPACE_TRY(signed_key::make_authority("SPACE cluster CA " + random_hex(8))).to_pem();
  return write_folder(folder, {{authority_file, authority.certificate},
                               {authority_key_file, authority.key},
                               {master_key_file, master_key + '\n'}});
}

result<> issue_identity(const std::string& authority_folder, const std::string& name, bool is_node,
                        const std::string& out) {
  const std::array names{canonical_name(name)};
  SPACE_TRY(check_name(is_node ? "node" : "operator", names[0], "._-"));
  const pem_pair authority{SPACE_TRY(read_in(authority_folder, authority_file)),
                           SPACE_TRY(read_in(authority_folder, authority_key_file))};
  const pem_pair issued =
      SPACE_TRY(SPACE_TRY(signed_key::from_pem(authority)).issue(names, identity_days)).to_pem();
  std::map<const char*, std::string> files{{authority_file, authority.certificate},
                                           {certificate_file, issued.certificate},
                                           {private_key_file, issued.key}};
  if (is_node) files[master_key_file] = SPACE_TRY(read_in(authority_folder, master_key_file));
  return write_folder(out, files);
}

result<identity> load_identity(const std::string& folder) {
  const tls_identity files{SPACE_TRY(read_in(folder, authority_file)),
                           SPACE_TRY(read_in(folder, certificate_file)),
                           SPACE_TRY(read_in(folder, private_key_file))};
  const signed_key own = SPACE_TRY(signed_key::from_pem({files.certificate, files.key}));
  const signed_key issuer = SPACE_TRY(signed_key::from_pem({files.ca_certificate, files.key}));
  X509* certificate = own.certificate.get();
  const char* problem =
      ::X509_check_private_key(certificate, own.key.get()) != 1 ? "is not that of its key"
      : ::X509_verify(certificate, ::X509_get0_pubkey(issuer.certificate.get())) != 1
          ? "is not from its authority"
      : ::X509_cmp_current_time(::X509_get0_notAfter(certificate)) < 0 ? "has expired"
                                                                       : nullptr;
  if (problem != nullptr)
    return fail(code::INVALID, "the certificate in ", in_quotes(folder), ' ', problem);
  std::array<char, 128> name{};
  ::X509_NAME_get_text_by_NID(::X509_get_subject_name(certificate), NID_commonName, name.data(),
                              name.size());
  return identity{name.data(), files};
}

}  // namespace space::cluster
