#pragma once

#include <set>

#include "runtime/backends/native_backend.hpp"
#include "runtime/cluster/parcels.hpp"

namespace space::cluster {

/// Moves snapshots and templates between the node's pool and the bucket. Any thread may call, and
/// calls block unless they say otherwise.
class depot {
 public:
  /// `pool` is null for a control plane, which calls nothing here.
  depot(parcels& stored, registry& rows, native_backend* pool)
      : parcels_(stored), rows_(rows), pool_(pool) {}

  /// The nearest of `ancestors` that is in the bucket, and not at the end of too long a chain.
  result<std::optional<pb::Parcel>> choose_base(const pb::SnapshotRecord& snapshot,
                                                std::span<const std::string> ancestors);

  /// The snapshot of `base` must stay meanwhile.
  result<> upload(const pb::SnapshotRecord& snapshot, const std::optional<pb::Parcel>& base);

  /// Returns the record of the node's copy. A failure leaves nothing.
  result<pb::SnapshotRecord> fetch(pb::SnapshotRecord snapshot);

  /// `stored_as` is its name in the pool.
  result<> upload_template(const std::string& stored_as, const std::string& digest);

  /// Fetches it, unless the pool has it.
  result<> provide_template(const std::string& digest);

  // These do not block.
  void note_template(const std::string& digest, bool is_here);
  bool has_template(const std::string& digest) const;
  std::vector<std::string> templates() const;

 private:
  result<> send(const std::string& subject, const std::string& name, pb::Cargo::Kind kind,
                const std::optional<pb::Parcel>& base = {});
  result<pb::SnapshotFacts> receive(const std::string& subject, const std::string& name,
                                    pb::Cargo::Kind kind);

  parcels& parcels_;
  registry& rows_;
  native_backend* const pool_;
  mutable std::mutex mutex_;
  std::condition_variable fetched_;
  std::set<std::string> templates_;  // By their stored names, as is the next.
  std::set<std::string> fetching_;
};

}  // namespace space::cluster
