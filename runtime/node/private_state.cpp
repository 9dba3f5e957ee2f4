#include "runtime/node/private_state.hpp"

#include <openssl/x509.h>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<std::string> read_trust_store() {
  const char* chosen = std::getenv("SSL_CERT_FILE");
  if (chosen == nullptr || *chosen == '\0')
    return os::read_file(AT_FDCWD, ::X509_get_default_cert_file()).value_or("");
  auto text = os::read_file(AT_FDCWD, chosen);
  return text ? text : within(text.error(), "SSL_CERT_FILE");
}

}  // namespace

result<std::unique_ptr<private_state>> private_state::open(const std::string& folder,
                                                           const config& settings) {
  store state = SPACE_TRY(store::open(folder + "/state.db"));
  auto sealer = SPACE_TRY(secrets::sealer::open(
      settings.secrets_key_file.empty() ? folder + "/secrets.key" : settings.secrets_key_file,
      state));
  auto opened = std::make_unique<private_state>(private_state{std::move(state), std::move(sealer)});
  opened->authority = SPACE_TRY(opened->lasting_authority("SPACE sandbox CA"));
  opened->public_roots = SPACE_TRY(read_trust_store());
  opened->vault = SPACE_TRY(secrets::vault::open(*opened, settings));
  opened->audit = SPACE_TRY(audit::journal::open(folder, opened->sealer, settings));
  opened->keys = SPACE_TRY(remote::key_ring::open(opened->state));
  return opened;
}

result<pem_pair> private_state::lasting_authority(const std::string& name) {
  const auto kept = SPACE_TRY(state.records(name));
  if (!kept.empty()) {
    // Each reader of PEM skips the block that is not its own.
    const std::string both = SPACE_TRY(sealer.unseal(kept.front(), name));
    return SPACE_TRY(signed_key::from_pem({both, both})).to_pem();
  }
  // Verifiers find an issuer by name, so those of two nodes must differ.
  pem_pair made = SPACE_TRY(signed_key::make_authority(concat(name, ' ', random_hex(8)))).to_pem();
  SPACE_TRY(state.put_record(name, name, sealer.seal(made.certificate + made.key, name)));
  return made;
}

}  // namespace space
