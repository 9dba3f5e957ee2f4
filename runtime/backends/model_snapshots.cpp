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

model_snapshots::model::~model() {
  if (snapshot && !snapshot->empty()) std::ignore = erase(*snapshot);
}

result<> model_snapshots::with(const std::string& template_digest, const std::string& kind,
                               const action& make, const action& use) {
  using clock = std::chrono::steady_clock;
  constexpr clock::duration longest_rest = std::chrono::seconds(30);
  const std::string name = stored_name_of(template_digest);
  std::unique_lock lock(mutex_);
  std::shared_ptr<model>& place = models_[name][kind];
  if (!place) place = std::make_shared<model>(erase_);
  const std::shared_ptr<model> known = place;
  lock.unlock();

  std::unique_lock turn(known->making);
  // Those who waited share a failure, and do not each take as long again.
  if (const auto began = clock::now();
      known->snapshot.value_or("").empty() && began >= known->retry_at) {
    const std::string snapshot = own_prefix() + random_hex(12);
    known->snapshot = make(snapshot).map([&] { return std::string(snapshot); });
    known->retry_at = clock::now() + std::min(clock::now() - began, longest_rest) / 2;
  }
  const std::string snapshot = SPACE_TRY(known->snapshot);
  turn.unlock();

  result<> used = use(snapshot);
  if (used || used.error().code == code::LIMIT) return used;
  lock.lock();
  if (models_.contains(name) && models_[name][kind] == known) models_[name].erase(kind);
  lock.unlock();
  return used;
}

void model_snapshots::forget(const std::string& template_digest) {
  std::unique_lock lock(mutex_);
  const auto forgotten = models_.extract(stored_name_of(template_digest));
  lock.unlock();
}

bool model_snapshots::is_ours(const std::string& snapshot) {
  return snapshot.starts_with(own_prefix());
}

}  // namespace space
