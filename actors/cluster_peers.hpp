#pragma once

#include "actors/local_interfaces.hpp"

namespace space {

/// The part of the scheduler that connects to the cluster's other nodes, and monitors them.
class cluster_peers {
 public:
  cluster_peers(actor_state& owner, peer_actors ours);

  /// Returns our side of the introduction.
  peer_actors meet(const peer_actors& other);

  /// Our own too. Its handles are null if it cannot be reached.
  peer_actors named(const std::string& name) const;

  /// Those with a lease that can be reached, our own first.
  std::vector<peer_actors> all() const;

  /// It gets that tenant's events from each other node, now and later.
  void add_listener(const std::string& tenant, const lifecycle_sink& listener);

  peer_actors own;

 private:
  struct link {
    peer_actors actors;
    daemon_actor dialled;
    bool is_greeting = false;
    int64_t started_unix_ms = 0;  // Of the spaced that was dialled.
    steady_time redial_at;
  };

  task<> keep_in_touch();
  task<> greet(pb::NodeRecord node);
  void on_lost(const std::string& name, const caf::actor_addr& root);

  actor_state& owner_;
  services& host_;
  std::map<std::string, link> links_;
  std::map<lifecycle_sink, std::string> listeners_;
};

}  // namespace space
