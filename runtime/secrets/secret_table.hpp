#pragma once

#include <map>
#include <mutex>

#include "messages/secrets.pb.h"
#include "runtime/secrets/sealer.hpp"
#include "runtime/secrets/secret.hpp"

namespace space::secrets {

/// The secrets in memory, and their sealed records in the store. Any thread may call.
class secret_table {
 public:
  struct entry {
    pb::SecretRecord record;
    secret usable;
    std::string row;  // As it was last stored.
  };
  using shared_entry = std::shared_ptr<const entry>;
  using listener = std::function<void(const std::string& tenant)>;
  enum class keep { durably, in_memory };

  secret_table(store& state, const sealer& key, listener on_change)
      : state_(state), key_(key), on_change_(std::move(on_change)) {}

  /// Again whenever other nodes may have changed them.
  result<> load();

  /// While no other node does the same under that name, and with all that they have changed.
  result<> exclusively(std::string_view name, const database::steps& work);

  // These never wait for the disk.
  result<shared_entry> find(const std::string& tenant, std::string_view name) const;
  std::vector<shared_entry> of(const std::string& tenant) const;
  size_t size() const;

  /// One at a time. `edit` gets an empty record if there is none, and its error changes nothing.
  result<shared_entry> change(const std::string& tenant, std::string_view name, keep how,
                              const std::function<result<>(pb::SecretRecord&)>& edit);
  result<shared_entry> remove(const std::string& tenant, std::string_view name);

 private:
  using place = std::pair<std::string, std::string>;  // A tenant, and a name in lower case.

  result<shared_entry> change_here(const std::string& tenant, std::string_view name, keep how,
                                   const std::function<result<>(pb::SecretRecord&)>& edit);
  void publish(const place& where, shared_entry now);

  store& state_;
  const sealer& key_;
  const listener on_change_;
  std::mutex of_changes_;
  mutable std::mutex of_entries_;
  std::map<place, shared_entry> entries_;
};

/// Keeps the one that it replaces among the former values.
void replace_value(pb::SecretRecord& record, const std::string& value);

}  // namespace space::secrets
