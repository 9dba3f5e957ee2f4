#pragma once

#include "actors/node_events.hpp"
#include "actors/node_templates.hpp"

namespace space {

/// The part of the node actor that publishes snapshots, lends them out, and deletes those that
/// nothing needs.
class node_snapshots {
 public:
  node_snapshots(actor_state& owner, local_node::pointer self, snapshot_catalog& catalog,
                 const session_directory& sessions, node_templates& templates, warm_pool& pool,
                 node_events& events)
      : owner_(owner),
        self_(self),
        catalog_(catalog),
        sessions_(sessions),
        templates_(templates),
        pool_(pool),
        events_(events) {}

  /// For what the store had at the start, once the sessions are known.
  void enter(const std::vector<pb::SnapshotRecord>& stored);

  result<pinned_snapshot> publish(snapshot_taken taken);
  pinned_snapshot pin(const pb::SnapshotRecord* record);
  result<pinned_snapshot> pin(const std::string& tenant, const std::string& id);
  pinned_snapshot pin_head_of(const pin_head& of);

  // ---- node_snapshots_shared.cpp ----

  task<pinned_snapshot> obtain(pin_snapshot which);
  task<pinned_snapshot> share(share_snapshot order);
  void drop_stale_copies();

  result<pb::SnapshotList> list(const std::string& tenant, const std::string& session) const;
  task<pb::Done> remove(std::string tenant, std::string id);
  uint64_t drop_rolling(const std::string& session);

  /// `start` is the snapshot to compare with unless the request names another.
  result<stream_end> start_read(const std::string& tenant, const pb::ReadSnapshot& request,
                                const pinned_snapshot& source, const std::string& start,
                                const stream_end& client);

  /// After a session has changed or ended: deletes what only `before` needed.
  void let_go(const pb::SessionRecord& before);

  void list_jobs(std::vector<supervised_actor>& into) const { readers_.list(into); }

 private:
  task<pb::SnapshotRecord> look_up(pin_snapshot which);
  task<> fetch(pb::SnapshotRecord shared);
  task<pb::Done> remove_shared(std::string tenant, std::string id);
  void keep_a_while(const pinned_snapshot& used);
  void hide(const std::string& id);
  bool is_needed(const std::string& id) const;
  void collect(const std::string& id);
  void erase(const std::string& id);
  void publish_counts() const;

  actor_state& owner_;
  local_node::pointer self_;
  snapshot_catalog& catalog_;
  const session_directory& sessions_;
  node_templates& templates_;
  warm_pool& pool_;
  node_events& events_;
  std::map<std::string, int> pins_;
  std::set<std::string> fetching_;
  std::map<std::string, std::pair<std::shared_ptr<provisional>, steady_time>> kept_until_;
  job_list<relay_actor> readers_{owner_, "diffs and exports", services::max_reads};
};

}  // namespace space
