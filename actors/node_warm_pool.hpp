#pragma once

#include "actors/local_interfaces.hpp"
#include "runtime/node/pool_demand.hpp"
#include "runtime/node/routing.hpp"

namespace space {

/// The part of the node actor that supervises pool slots.
class warm_pool {
 public:
  warm_pool(actor_state& owner, local_node::pointer self);

  struct claimed {
    shared_sandbox sandbox;
    bool was_ready = false;
  };

  /// Waits for a probe if it must.
  task<route> route_for(std::string asked, isolation_floor floor);

  /// Starts a sandbox if none is ready. Refilling waits `busy_for` longer.
  task<claimed> claim(slot_kind kind, std::chrono::milliseconds busy_for = 0ms);

  /// For a branch or a rollback: one that has the files of `origin`, or else one to refit. Null if
  /// none is ready: starting one would be no quicker.
  task<shared_sandbox> claim_if_ready(pb::Session session, pb::Snapshot origin);

  /// Keeps sandboxes of this template ready even while nobody asks for it.
  void pin(const std::string& backend, const std::string& template_digest);

  /// For a template or a snapshot that is going.
  void drop(const std::string& digest_or_id);

  /// While the node is short of memory, nothing is refilled.
  void set_refilling(bool allowed);

  /// After resizing them, if the request says so.
  pb::PoolList show(const pb::GetPools& request);
  pb::PoolList show() const;

  void list_slots(std::vector<supervised_actor>& into) const;

 private:
  struct slot {
    pool_slot_actor actor;
    bool ready = false;
  };
  struct shelf {
    pool_demand demand;
    std::deque<slot> slots;
  };

  shelf& shelf_for(const slot_kind& kind);
  bool expect_clones(const slot_kind& kind);
  void refill_soon(std::chrono::milliseconds delay);
  void refill();
  task<> stock(slot_kind kind);
  bool discard(const slot_kind& kind, const pool_slot_actor& actor);
  void trim_shelf(const slot_kind& kind, shelf& of);
  task<> follow_demand();
  void publish_count() const;

  actor_state& owner_;
  local_node::pointer self_;
  std::map<slot_kind, shelf> shelves_;
  uint32_t least_ = owner_.host.settings.warm_min;
  uint32_t most_ = owner_.host.settings.warm_max;
  size_t starting_ = 0;
  bool refilling_ = true;
  bool refill_is_due_ = false;
  event_loop::timer refill_timer_;
};

}  // namespace space
