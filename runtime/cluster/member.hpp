#pragma once

#include "runtime/cluster/depot.hpp"
#include "runtime/cluster/identity.hpp"
#include "runtime/node/services.hpp"

namespace space::cluster {

/// Checks [cluster], and fills in the settings that follow from it. Nothing for a single node.
result<std::optional<identity>> settle_config(config& settings);

/// All that the actors of a cluster's node delegate to, beyond `services`.
class member {
 public:
  explicit member(services& host);

  /// Takes a lease. From then on the node's sandboxes run only while it has one.
  result<> join();

  /// Ends the waits for a database or bucket that is away, and waits for the workers.
  void finish();

  /// Closes the database, the bucket and every node to sandboxes. Blocks.
  void refuse_own_places();

  /// For `doctor`. Blocks.
  void diagnose(pb::Diagnosis& into);

  native_backend* const pool;  // Null for a control plane.
  registry rows;
  membership lease;
  bucket objects;
  parcels stored;
  depot files;

  workers lookups{4};
  workers uploads{8};
  workers fetches{8};
  workers dialers{8};

  struct {
    std::atomic<uint64_t> peers, placements, drained, lost;
  } totals{};

 private:
  void show_figures();

  services& host_;
};

/// What a session's record becomes on the node that takes it over. True if work is lost.
bool plan_arrival(pb::SessionRecord& record, const pb::SnapshotRecord& uploaded,
                  const std::string& node);

}  // namespace space::cluster
