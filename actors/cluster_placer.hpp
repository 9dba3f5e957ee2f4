#pragma once

#include "actors/local_interfaces.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/cluster/placement.hpp"

namespace space {

/// The part of the leader's scheduler that places sessions, within their tenants' quotas.
class cluster_placer {
 public:
  explicit cluster_placer(actor_state& owner) : owner_(owner), host_(owner.host) {}

  task<pb::Placement> place(pb::Place wish);

  /// Its sessions are in the store by now, or never will be.
  void release(const pb::Placement& placed) { reserved_.erase(placed.ticket()); }

 private:
  struct reservation {
    std::string tenant;
    uint32_t count;
    steady_time until;
  };

  result<pb::Placement> choose(const pb::Place& wish);
  uint64_t reserved_for(const std::string& tenant);

  actor_state& owner_;
  services& host_;
  turnstile counting_{owner_};
  std::map<uint64_t, reservation> reserved_;
  uint64_t last_ticket_ = 0;
  std::shared_ptr<const cluster::view> view_;
  std::vector<cluster::candidate> candidates_;
};

}  // namespace space
