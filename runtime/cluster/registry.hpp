#pragma once

#include "messages/scheduling.pb.h"
#include "runtime/store/store.hpp"

namespace space::cluster {

/// What only a cluster asks of its store. Calls block, and any thread may make them.
class registry {
 public:
  explicit registry(store& shared) : shared_(shared), sql_(shared.sql()) {}

  // ---- Leases ----

  result<std::vector<pb::NodeRecord>> nodes();

  /// Returns the epoch: the one that this state folder still holds, or else a higher one than any
  /// before. Then it gets back the sessions that nobody has claimed. EXISTS while another folder
  /// holds a lease under the name.
  result<uint64_t> join(pb::NodeRecord own);

  /// False once it has been revoked.
  result<bool> renew(const pb::NodeRecord& own);

  /// Unless it has been renewed since it was `seen`.
  result<bool> revoke(const pb::NodeRecord& seen);

  result<> set_draining(const std::string& node, bool is_draining);
  result<> forget(const std::string& node);

  // ---- Sessions ----

  /// By id or name. NOT_FOUND for another tenant's.
  result<pb::SessionRecord> find_session(const std::string& tenant, std::string_view typed);
  result<std::vector<pb::SessionRecord>> sessions_of(const std::string& tenant);
  result<std::vector<pb::SessionRecord>> sessions_under(uint64_t epoch);
  result<uint64_t> count_sessions(const std::string& tenant);
  result<pb::TenantList> count_by_tenant();

  /// Empty if none has been.
  result<std::string> last_uploaded(const std::string& session);

  /// Takes over a session whose owner has no lease, with its record as `arrive` changes it.
  using arrival = std::function<void(pb::SessionRecord&, const pb::SnapshotRecord& uploaded)>;
  result<pb::SessionRecord> claim(const std::string& tenant, const std::string& id, uint64_t epoch,
                                  const arrival& arrive);
  result<> release(const std::string& id, uint64_t epoch);

  // ---- Snapshots, all of which are in the bucket ----

  /// Only for its session's owner. Returns it with its parent among these.
  result<pb::SnapshotRecord> publish(pb::SnapshotRecord record, uint64_t epoch);
  result<std::optional<pb::SnapshotRecord>> snapshot(const std::string& id);

  /// As a tenant names it.
  result<pb::SnapshotRecord> find_snapshot(const std::string& tenant, std::string_view typed);
  result<std::vector<pb::SnapshotRecord>> snapshots_of(const std::string& tenant);
  result<uint64_t> count_kept(const std::string& tenant);
  result<> hide(const std::string& id);

  /// Its `children` pass to its parent.
  result<> erase(const std::string& id, const std::vector<pb::SnapshotRecord>& children);

  // ---- Parcels ----

  result<> put(const pb::Parcel& parcel);
  result<> remove_parcel(const std::string& id);
  result<pb::Parcel> parcel(const std::string& id);

  /// The newest that is whole.
  result<std::optional<pb::Parcel>> parcel_of(const std::string& subject);

  struct everything {
    std::vector<pb::NodeRecord> nodes;
    std::vector<pb::SessionRecord> sessions;
    std::vector<std::string> uploaded;
    std::vector<pb::SnapshotRecord> snapshots;
    std::vector<pb::TemplateRecord> templates;
    std::vector<pb::Parcel> parcels;
  };
  /// At one moment.
  result<everything> read_all();

 private:
  result<uint64_t> next_epoch();
  result<> edit_snapshot(const std::string& id,
                         const std::function<void(pb::SnapshotRecord&)>& edit);

  store& shared_;
  database& sql_;
};

}  // namespace space::cluster
