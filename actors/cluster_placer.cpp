#include "actors/cluster_placer.hpp"

#include "runtime/node/quotas.hpp"

namespace space {

result<pb::Placement> cluster_placer::choose(const pb::Place& wish) {
  if (auto now = host_.cluster->lease.latest(); now != view_) {
    view_ = std::move(now);
    candidates_.clear();
    for (const pb::NodeRecord& node : view_->nodes) {
      if (cluster::state_of(node) == "up") candidates_.emplace_back(node);
    }
  }
  cluster::candidate& chosen = candidates_[SPACE_TRY(cluster::place(candidates_, wish))];
  chosen.sessions += wish.count();
  ++host_.cluster->totals.placements;
  pb::Placement placed;
  placed.set_node(chosen.name);
  return placed;
}

uint64_t cluster_placer::reserved_for(const std::string& tenant) {
  const steady_time now = std::chrono::steady_clock::now();
  std::erase_if(reserved_, [&](const auto& each) { return each.second.until < now; });
  uint64_t sum = 0;
  for (const auto& [ticket, each] : reserved_) sum += each.tenant == tenant ? each.count : 0;
  return sum;
}

// One that is on its way may be counted twice, as a reservation and as a row. So where that decides
// the answer, this waits for it to arrive.
task<pb::Placement> cluster_placer::place(pb::Place wish) {
  const quotas allowed(host_.settings, wish.tenant());
  if (wish.tenant().empty() || allowed.max_sessions() == 0) co_return choose(wish);
  for (;;) {
    {
      const auto turn = co_await counting_.take_turn();
      const uint64_t on_their_way = reserved_for(wish.tenant());
      auto count = [&rows = host_.cluster->rows, tenant = wish.tenant()] {
        return rows.count_sessions(tenant);
      };
      SPACE_CO_TRY(stored, co_await owner_.run_on(host_.cluster->lookups, count));
      SPACE_CO_CHECK(allowed.check_sessions(stored + wish.count() - 1));
      if (stored + on_their_way + wish.count() <= allowed.max_sessions()) {
        SPACE_CO_TRY(placed, choose(wish));
        placed.set_ticket(++last_ticket_);
        reserved_[last_ticket_] = {
            wish.tenant(), wish.count(),
            std::chrono::steady_clock::now() + 6 * host_.cluster->lease.lease()};
        co_return placed;
      }
    }
    co_await owner_.sleep_for(20ms);
  }
}

}  // namespace space
