#include "runtime/backends/model_snapshots.hpp"

#include "messages/ids.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

const std::string& own_prefix() {
  static const std::string prefix = concat(snapshot_prefix, random_hex(16));
  return prefix;
}

}  // namespace

result<std::string> model_snapshots::find_or_make(const std::string& template_digest,
                                                  const std::string& kind, const maker& make) {
  std::unique_lock lock(mutex_);
  const auto known = models_[stored_name_of(template_digest)]
                         .try_emplace(kind, std::make_shared<model>())
                         .first->second;
  lock.unlock();
  const std::lock_guard turn(known->making);
  if (!known->snapshot.empty()) return known->snapshot;
  const std::string snapshot = own_prefix() + random_hex(12);
  SPACE_TRY(make(snapshot));
  return known->snapshot = snapshot;
}

std::vector<std::string> model_snapshots::forget(const std::string& template_digest) {
  std::unique_lock lock(mutex_);
  const auto forgotten = models_.extract(stored_name_of(template_digest));
  lock.unlock();
  std::vector<std::string> snapshots;
  if (!forgotten) return snapshots;
  for (const auto& [kind, each] : forgotten.mapped()) {
    const std::lock_guard turn(each->making);
    if (!each->snapshot.empty()) snapshots.push_back(each->snapshot);
  }
  return snapshots;
}

bool model_snapshots::is_ours(const std::string& snapshot) {
  return snapshot.starts_with(own_prefix());
}

}  // namespace space
