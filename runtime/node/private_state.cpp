#include "runtime/node/private_state.hpp"

#include <openssl/x509.h>

#include "runtime/cluster/moving_in.hpp"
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

result<std::unique_ptr<private_state>> open_single(store own, const std::string& key_file) {
  SPACE_TRY(cluster::check_is_single(own));
  auto sealer = SPACE_TRY(secrets::sealer::open(key_file, own));
  return std::make_unique<private_state>(private_state{std::move(own), std::move(sealer)});
}

result<std::unique_ptr<private_state>> open_shared(store own, const std::string& folder,
                                                   const config& settings, bool moves_in) {
  if (!os::exists(AT_FDCWD, settings.secrets_key_file))
    return fail(code::NOT_FOUND, settings.secrets_key_file,
                " is missing; only a node's identity has it");
  store shared = SPACE_TRY(store::connect(settings.cluster.database));
  std::string mark;
  std::optional<secrets::sealer> sealer;
  SPACE_TRY(shared.sql().exclusively("set-up", [&]() -> result<> {
    mark = SPACE_TRY(cluster::bind_folder(own, shared, folder, settings, moves_in));
    sealer = SPACE_TRY(secrets::sealer::open(settings.secrets_key_file, shared));
    return {};
  }));
  return std::make_unique<private_state>(
      private_state{std::move(shared), std::move(*sealer), std::move(own), mark});
}

}  // namespace

result<std::unique_ptr<private_state>> private_state::open(const std::string& folder,
                                                           const config& settings, bool moves_in) {
  store own = SPACE_TRY(store::open(folder + "/state.db"));
  const std::string key_file =
      settings.secrets_key_file.empty() ? folder + "/secrets.key" : settings.secrets_key_file;
  auto opened = SPACE_TRY(settings.cluster.database.empty()
                              ? open_single(std::move(own), key_file)
                              : open_shared(std::move(own), folder, settings, moves_in));
  opened->authority = SPACE_TRY(opened->lasting_authority("SPACE sandbox CA"));
  opened->public_roots = SPACE_TRY(read_trust_store());
  opened->vault = SPACE_TRY(secrets::vault::open(*opened, settings));
  opened->audit = SPACE_TRY(audit::journal::open(folder, opened->sealer, settings));
  opened->keys = SPACE_TRY(remote::key_ring::open(opened->state));
  return opened;
}

result<pem_pair> private_state::lasting_authority(const std::string& name) {
  std::optional<std::string> kept;
  SPACE_TRY(state.sql().exclusively(name, [&]() -> result<> {
    kept = SPACE_TRY(first_of(state.records(name)));
    if (kept) return {};
    // Verifiers find an issuer by name, so those of two nodes must differ.
    const pem_pair made =
        SPACE_TRY(signed_key::make_authority(concat(name, ' ', random_hex(8)))).to_pem();
    kept = sealer.seal(made.certificate + made.key, name);
    return state.put_record(name, name, *kept);
  }));
  // Each reader of PEM skips the block that is not its own.
  const std::string both = SPACE_TRY(sealer.unseal(*kept, name));
  return SPACE_TRY(signed_key::from_pem({both, both})).to_pem();
}

}  // namespace space
