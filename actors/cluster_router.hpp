#pragma once

#include "actors/cluster_peers.hpp"
#include "actors/cluster_placer.hpp"

namespace space {

/// The part of the scheduler that finds the node for a request. What has no `serve` here, the
/// scheduler's own node can answer for the whole cluster.
class cluster_router {
 public:
  cluster_router(actor_state& owner, cluster_peers& peers, cluster_placer& placer)
      : owner_(owner),
        host_(owner.host),
        cluster_(*host_.cluster),
        peers_(peers),
        placer_(placer) {}

  task<pb::Session> serve(std::string tenant, pb::CreateSession request, stream_peer holder);
  task<session_actor> serve(std::string tenant, pb::FindSession request);
  task<pb::SessionList> serve(std::string tenant, pb::ListSessions filter);
  task<pb::SessionList> serve(std::string tenant, pb::Branch request);
  task<pb::SnapshotList> serve(std::string tenant, pb::ListSnapshots request);
  task<pb::Done> serve(std::string tenant, pb::RemoveSnapshot request);
  task<stream_end> serve(std::string tenant, pb::ReadSnapshot request, stream_end client);
  task<stream_end> serve(std::string tenant, pb::Subscribe request, stream_end client);
  task<stream_end> serve(std::string tenant, pb::ImportTemplate request, stream_end client);
  task<stream_end> serve(std::string tenant, pb::ReadAudit request, stream_end client);
  task<pb::AuditReport> serve(std::string tenant, pb::VerifyAudit request);

  struct located {
    session_actor actor;
    std::string node;
    uint64_t epoch = 0;
  };

  /// Gives it a new owner if it has none, and waits for a lost one's lease to end.
  task<located> locate(std::string tenant, std::string id_or_name);

  /// Whether any other node would take it.
  task<> check_can_move(pb::Session session);

 private:
  /// A placement, whose reservation ends with this.
  struct placed {
    peer_actors on;
    std::shared_ptr<provisional> reservation;
  };

  /// What a branch or a reader begins from.
  struct source {
    pb::Session settings;
    std::string holder;
    session_actor actor;  // Null for a snapshot.
  };

  template <class Work>
  auto look_up(Work& work) {
    return owner_.run_on(cluster_.lookups, work);
  }

  pb::Place wish_for(const pb::Session& session) const;
  task<placed> place(pb::Place wish);
  task<placed> place_once(pb::Place wish);
  task<located> locate_once(std::string tenant, std::string id_or_name);
  task<source> find_source(std::string tenant, std::string named);
  task<node_actor> owner_or_own(std::string tenant, std::string session);
  task<pb::Session> create(std::string tenant, pb::CreateSession request, stream_peer holder);
  task<pb::SessionList> branch(std::string tenant, pb::Branch request);
  task<pb::SessionList> made_before(std::string tenant, std::string token, uint32_t count,
                                    error otherwise);
  steady_time deadline() const;

  actor_state& owner_;
  services& host_;
  cluster::member& cluster_;
  cluster_peers& peers_;
  cluster_placer& placer_;
  using route_key = std::pair<std::string, std::string>;  // A tenant, and an id or a name.
  std::map<route_key, located> routes_;
  std::map<session_actor, std::set<route_key>> names_of_;
};

}  // namespace space
