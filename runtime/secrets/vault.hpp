#pragma once

#include "runtime/node/metrics.hpp"
#include "runtime/secrets/sealer.hpp"
#include "runtime/secrets/secret.hpp"

namespace space {
struct private_state;
}

namespace space::secrets {

/// Every tenant's secrets, sealed in the store. Any thread may call.
class vault {
 public:
  static result<std::unique_ptr<vault>> open(private_state& kept, const config& settings);
  static result<std::unique_ptr<vault>> open(store& state, const sealer& key,
                                             const std::string& public_roots,
                                             const config& settings);
  ~vault();

  /// Its threads run from the one to the other. `finish` may be called twice.
  void start(metrics& shown);
  void finish();

  // These block.
  result<> reload();
  result<pb::Secret> set(const std::string& tenant, const pb::SetSecret& request);
  result<pb::Done> remove(const std::string& tenant, const pb::RemoveSecret& request);
  result<pb::Login> begin_login(const std::string& tenant, const pb::BeginLogin& request);
  result<pb::Login> finish_login(const std::string& tenant, const pb::FinishLogin& request);

  pb::SecretList list(const std::string& tenant) const;

  /// Letter case and surrounding space do not matter. Another tenant's is not found.
  result<std::shared_ptr<const secret>> find(const std::string& tenant,
                                             std::string_view name) const;

  /// Gets a stale secret a new token. Callers at the same time share one attempt. `done` is
  /// called on any thread, after `on_change`, and at once if there is nothing to ask. If it
  /// succeeds, use the value that `find` now gives.
  void refresh(const std::string& tenant, const std::string& name,
               std::function<void(result<>)> done);

  /// Called with no lock held, before the change is acknowledged. Set it before `start`.
  std::function<void(const std::string& tenant)> on_change = [](const std::string&) {};

 private:
  struct parts;

  vault();

  std::unique_ptr<parts> parts_;
};

}  // namespace space::secrets
