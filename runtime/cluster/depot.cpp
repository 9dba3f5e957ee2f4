#include "runtime/cluster/depot.hpp"

#include "runtime/os/text.hpp"

namespace space::cluster {
namespace {

/// A machine's are in its volume.
bool has_separate_processes(const pb::SnapshotRecord& snapshot) {
  return snapshot.info().has_processes() && !is_in_machine(snapshot.sandbox());
}

}  // namespace

result<> depot::send(const std::string& subject, const std::string& name, pb::Cargo::Kind kind,
                     const std::optional<pb::Parcel>& base) {
  pb::LauncherRequest request;
  request.set_subject(name);
  request.mutable_send()->set_kind(kind);
  if (base) request.mutable_send()->set_base(subvolume_of(base->subject()));
  return parcels_.upload(subject, base ? &*base : nullptr, [&](int output) {
    return pool_->root_helper().call(request, output).map([](const auto&) {});
  });
}

result<pb::SnapshotFacts> depot::receive(const std::string& subject, const std::string& name,
                                         pb::Cargo::Kind kind) {
  const auto chain = SPACE_TRY(parcels_.chain_of(subject));
  pb::LauncherRequest request;
  request.set_subject(name);
  request.mutable_receive()->set_kind(kind);
  request.mutable_receive()->set_streams(chain.size());
  pb::SnapshotFacts facts;
  const result<> done = parcels_.download(chain, [&](int input) -> result<> {
    facts = SPACE_TRY(pool_->root_helper().call(request, input)).reply.snapshot();
    return {};
  });
  if (!done) return within(done.error(), "cannot fetch ", subject);
  return facts;
}

// Thinning keeps ever older ancestors, so a chain that is full goes on from one of those.
result<std::optional<pb::Parcel>> depot::choose_base(const pb::SnapshotRecord& snapshot,
                                                     std::span<const std::string> ancestors) {
  constexpr uint32_t max_depth = 48;
  const pb::Limits& limits = snapshot.info().settings().limits();
  uint64_t whole_bytes = snapshot.facts().disk_bytes();
  if (is_in_machine(snapshot.sandbox())) whole_bytes += limits.memory_bytes();
  for (const std::string& id : ancestors) {
    if (!SPACE_TRY(rows_.snapshot(id))) continue;  // Then its parcel may be about to go.
    auto base = SPACE_TRY(rows_.parcel_of(id));
    if (!base || base->depth() >= max_depth) continue;
    // A branch's count leaves out what it began with, which the first parcel has.
    const uint64_t first_bytes = SPACE_TRY(parcels_.chain_of(id)).front().chain_bytes();
    if (base->chain_bytes() <= 2 * (whole_bytes + first_bytes) + 256 * mebibyte) return base;
  }
  return std::nullopt;
}

result<> depot::upload(const pb::SnapshotRecord& snapshot, const std::optional<pb::Parcel>& base) {
  const std::string& id = snapshot.info().id();
  if (has_separate_processes(snapshot))
    SPACE_TRY(send(processes_of(id), subvolume_of(id), pb::Cargo::PROCESSES));
  return send(id, subvolume_of(id), pb::Cargo::SNAPSHOT, base);
}

result<pb::SnapshotRecord> depot::fetch(pb::SnapshotRecord snapshot) {
  const std::string id = snapshot.info().id();
  SPACE_TRY(pool_->delete_snapshot(id));  // A node actor that died may have left one.
  auto facts = receive(id, subvolume_of(id), pb::Cargo::SNAPSHOT);
  if (facts && has_separate_processes(snapshot)) {
    const auto more = receive(processes_of(id), subvolume_of(id), pb::Cargo::PROCESSES);
    if (!more) facts = more;
  }
  if (!facts) {
    std::ignore = pool_->delete_snapshot(id);
    return failure(facts.error());
  }
  // Generations are those of one btrfs: a machine's own, or else the pool's.
  if (!is_in_machine(snapshot.sandbox()))
    snapshot.mutable_facts()->set_generation(facts->generation());
  snapshot.mutable_info()->clear_parent();
  snapshot.set_is_copy(true);
  return snapshot;
}

result<> depot::upload_template(const std::string& stored_as, const std::string& digest) {
  const result<> sent = send(digest, stored_as, pb::Cargo::TEMPLATE);
  return sent ? sent : fail(code::INTERNAL, "cannot upload the template: ", sent.error().message);
}

result<> depot::provide_template(const std::string& digest) {
  const std::string name = stored_name_of(digest);
  std::unique_lock lock(mutex_);
  fetched_.wait(lock, [&] { return !fetching_.contains(name); });
  if (templates_.contains(name)) return {};
  fetching_.insert(name);
  lock.unlock();
  const std::string draft = random_hex(16);
  result<> done = receive(digest, draft, pb::Cargo::TEMPLATE).and_then([&](const auto&) {
    return pool_->publish(draft, digest);
  });
  if (!done) std::ignore = pool_->delete_template(draft);
  lock.lock();
  if (done) templates_.insert(name);
  fetching_.erase(name);
  fetched_.notify_all();
  return done;
}

void depot::note_template(const std::string& digest, bool is_here) {
  const std::lock_guard lock(mutex_);
  if (is_here) {
    templates_.insert(stored_name_of(digest));
  } else {
    templates_.erase(stored_name_of(digest));
  }
}

bool depot::has_template(const std::string& digest) const {
  const std::lock_guard lock(mutex_);
  return templates_.contains(stored_name_of(digest));
}

std::vector<std::string> depot::templates() const {
  const std::lock_guard lock(mutex_);
  return {templates_.begin(), templates_.end()};
}

}  // namespace space::cluster
