#pragma once

#include "actors/cluster_router.hpp"

namespace space {

/// The part of the scheduler that serves operators, and does the leader's housekeeping.
class cluster_overseer {
 public:
  /// `router` is null on a single node.
  cluster_overseer(actor_state& owner, cluster_peers& peers, cluster_router* router);

  task<pb::NodeList> list_nodes();
  task<pb::Trees> get_trees();
  task<pb::PoolList> get_pools(pb::GetPools request);
  task<pb::TenantList> list_tenants();
  task<pb::DrainProgress> drain(pb::Drain request);
  task<pb::Done> set_draining(std::string node, bool is_draining);
  task<pb::Done> forget(std::string node);

  /// Returns once every other node that can be reached has read the changes.
  task<pb::Done> refresh_others();

 private:
  template <class Answer, class Request>
  task<std::vector<Answer>> ask_each(std::vector<peer_actors> nodes, Request request);

  result<> check_is_cluster() const;
  task<std::string> move(pb::SessionRecord record, bool files_only);
  task<> keep_house();

  actor_state& owner_;
  services& host_;
  cluster_peers& peers_;
  cluster_router* router_;
};

}  // namespace space
