#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "runtime/store/store.hpp"

namespace space::remote {

/// API keys, of which the store has only hashes. Any thread may call.
class key_ring {
 public:
  static result<std::unique_ptr<key_ring>> open(store& state);
  explicit key_ring(store& state) : state_(state) {}

  /// For what other nodes have changed. Blocks.
  result<> reload();

  // Only the operator may ask. The first two block.
  result<pb::ApiKey> create(const std::string& asker, const pb::CreateKey& request);
  result<pb::Done> remove(const std::string& asker, const pb::RemoveKey& request);
  result<pb::ApiKeyList> list(const std::string& asker) const;

  /// A key in use. If it is removed before the last copy of this is gone, `on_removed` is called,
  /// under the ring's lock and on the remover's thread.
  using use = std::shared_ptr<const pb::ApiKey>;

  /// DENIED for a key that is unknown or has expired.
  result<use> check(std::string_view presented, std::function<void()> on_removed);

  /// The same for any key that `fits`, which is called under the ring's lock. DENIED if none does.
  result<use> check_any(const std::function<bool(const pb::ApiKey&)>& fits,
                        std::function<void()> on_removed);

 private:
  struct user {
    pb::ApiKey key;
    std::function<void()> on_removed;
  };

  result<> load();

  /// Returns its digest.
  std::optional<std::string> find(const std::string& id_or_name) const;

  /// Under the lock.
  use lend(const pb::ApiKey& key, std::function<void()> on_removed);

  store& state_;
  std::mutex changing_;  // Held while the store is written, which `check` does not wait for.
  mutable std::mutex mutex_;
  std::map<std::string, pb::ApiKey> by_digest_;
  std::list<user> users_;
};

}  // namespace space::remote
