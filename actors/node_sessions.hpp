#pragma once

#include "actors/node_snapshots.hpp"
#include "runtime/node/memory_policy.hpp"

namespace space {

/// The part of the node actor that admits sessions and supervises them.
class node_sessions {
 public:
  struct collaborators {
    session_directory& directory;
    memory_policy& memory;
    warm_pool& pool;
    node_templates& templates;
    node_snapshots& snapshots;
    node_events& events;
  };

  node_sessions(actor_state& owner, local_node::pointer self, collaborators with)
      : owner_(owner), host_(owner.host), self_(self), with_(with) {}

  /// For what the store had at the start.
  void enter(const std::vector<pb::SessionRecord>& stored, uint64_t epoch);
  uint64_t epoch() const { return epoch_; }

  task<pb::Session> create(std::string tenant, pb::CreateSession request, stream_peer holder);
  task<pb::SessionList> branch(std::string tenant, pb::Branch request);
  task<stream_end> read(std::string tenant, pb::ReadSnapshot request, stream_end client);
  task<session_actor> find(std::string tenant, std::string id_or_name);
  task<session_actor> adopt(pb::Adopt request);

  void on_changed(const session_changed& news);

  /// For a session that the store no longer has.
  void on_ended(const session_ended& news);

  const std::map<std::string, local_session>& actors() const { return actors_; }

 private:
  result<pb::SessionRecord> admit(const std::string& tenant, pb::Session planned,
                                  const pb::CreateSession& request, uint32_t index = 0);
  task<pb::SessionList> made_before(std::string tenant, std::string token, uint32_t count);
  task<> claim(pb::Adopt request);
  task<pb::Network> network_now(std::string tenant, pb::Snapshot source);
  task<warm_pool::claimed> claim_for(const pb::Session& session);
  task<shared_sandbox> give_sandbox(pb::SessionRecord& record);
  task<std::vector<shared_sandbox>> give_sandboxes(std::vector<pb::SessionRecord>& branches,
                                                   const pb::SnapshotRecord& origin,
                                                   bool files_only);
  void launch(const pb::SessionRecord& record, const shared_sandbox& sandbox,
              const stream_peer& holder);
  task<local_session> find_actor(std::string tenant, std::string id_or_name);
  task<pinned_snapshot> snapshot_of(std::string tenant, std::string source, capture how);
  void supervise(const std::string& id, const local_session& actor);
  task<> restart(std::string id, caf::error reason);
  void release(const std::string& id, uint64_t peak_memory);
  task<> commit_files_soon();
  void publish_counts() const;

  actor_state& owner_;
  services& host_;
  local_node::pointer self_;
  collaborators with_;
  std::map<std::string, local_session> actors_;
  uint64_t epoch_ = 0;
  turnstile claims_{owner_};
  bool commit_is_due_ = false;
};

}  // namespace space
