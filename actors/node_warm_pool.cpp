#include "actors/node_warm_pool.hpp"

#include <poll.h>

#include "runtime/node/log.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/starter.hpp"

namespace space {
namespace {

// The command that follows a claim is often over by then, and has had the cores to itself.
constexpr auto refill_delay = 5ms;
constexpr auto refit_time = 5ms;
constexpr auto delay_after_failure = 2s;
constexpr size_t most_snapshots = 8;
constexpr uint32_t most_clones = 4;

bool has_died(const fresh_sandbox& sandbox) {
  pollfd hung_up{sandbox.channel.get(), POLLRDHUP, 0};
  return ::poll(&hung_up, 1, 0) > 0;
}

}  // namespace

warm_pool::warm_pool(actor_state& owner, local_node::pointer self)
    : owner_(owner), self_(self), refill_timer_(owner.host.loop) {
  owner_.detach(follow_demand());
}

warm_pool::shelf& warm_pool::shelf_for(const slot_kind& kind) {
  const pool_demand demand = kind.snapshot.empty()
                                 ? pool_demand(least_, most_, false)
                                 : pool_demand(0, std::min(most_, most_clones), false);
  return shelves_.try_emplace(kind, shelf{demand, {}}).first->second;
}

/// Cloning a snapshot takes a commit, so one that is used over and over is cloned ahead of need.
/// True if a clone is ready.
bool warm_pool::expect_clones(const slot_kind& kind) {
  const auto found = shelves_.find(kind);
  if (found == shelves_.end()) {
    const auto is_of_snapshot = [](const auto& entry) { return !entry.first.snapshot.empty(); };
    if (std::cmp_less(std::ranges::count_if(shelves_, is_of_snapshot), most_snapshots))
      shelf_for(kind);
    return false;
  }
  if (std::ranges::any_of(found->second.slots, &slot::ready)) return true;
  found->second.demand.note_claim(0);
  refill_soon(refit_time + refill_delay);
  return false;
}

task<route> warm_pool::route_for(std::string asked, isolation_floor floor) {
  SPACE_CO_TRY(chosen, owner_.host.probes->choose(asked, floor));
  if (!chosen.needs_probe) co_return chosen;
  auto settle = [&host = owner_.host, asked, floor] { return host.probes->settle(asked, floor); };
  co_return co_await owner_.run_on(owner_.host.slow_starts, settle);
}

task<warm_pool::claimed> warm_pool::claim(slot_kind kind, std::chrono::milliseconds busy_for) {
  for (;;) {
    shelf& from = shelf_for(kind);
    const auto ready = static_cast<uint32_t>(std::ranges::count(from.slots, true, &slot::ready));
    from.demand.note_claim(ready);
    const bool is_stocked = !from.slots.empty();
    pool_slot_actor actor;
    if (is_stocked) {
      actor = (ready > 0 ? *std::ranges::find(from.slots, true, &slot::ready) : from.slots.front())
                  .actor;
      discard(kind, actor);
    } else {
      actor = spawn_pool_slot(owner_.host, self_, kind);
    }
    refill_soon(busy_for + (ready > 1 ? refill_delay : 0ms));

    auto sandbox = co_await owner_.ask<shared_sandbox>(actor, claim_slot());
    if (is_stocked && (!sandbox || has_died(**sandbox))) continue;
    if (!sandbox) co_return failure(sandbox.error());
    owner_.host.metrics.count_claim(ready > 0);
    co_return claimed{std::move(*sandbox), ready > 0};
  }
}

task<shared_sandbox> warm_pool::claim_if_ready(pb::Session session, pb::Snapshot origin) {
  if (session.backend() != "native") co_return nullptr;
  const slot_kind clone{session.backend(), session.template_digest(),
                        session.limits().SerializeAsString(), true, origin.id()};
  if (origin.kind() != pb::Snapshot::BRANCH && expect_clones(clone)) {
    SPACE_CO_TRY(taken, co_await claim(clone, refit_time + refill_delay));
    co_return taken.sandbox;
  }
  if (owner_.host.starter->has_startup(session.template_digest())) co_return nullptr;
  // Its own root unmounts with no flush.
  const auto kind = slot_kind::of(owner_.host, session.backend(), session.template_digest(),
                                  session.limits(), false);
  if (std::ranges::none_of(shelf_for(kind).slots, &slot::ready)) {
    refill_soon(refill_delay);
    co_return nullptr;
  }
  SPACE_CO_TRY(taken, co_await claim(kind, refit_time));
  co_return taken.sandbox;
}

void warm_pool::pin(const std::string& backend, const std::string& template_digest) {
  const config& settings = owner_.host.settings;
  pb::Session usual;
  usual.set_backend(backend);
  *usual.mutable_limits() = settings.default_limits();
  fit_disk_to_backend(usual, {}, settings, "");
  for (const bool durable : {false, true}) {
    shelf_for(slot_kind::of(owner_.host, backend, template_digest, usual.limits(), durable))
        .demand = {least_, most_, true};
  }
  refill();
}

void warm_pool::drop(const std::string& digest_or_id) {
  std::erase_if(shelves_, [&](const auto& entry) {
    if (entry.first.template_digest != digest_or_id && entry.first.snapshot != digest_or_id)
      return false;
    for (const slot& each : entry.second.slots) {
      owner_.unwatch(each.actor.address());
      caf::anon_send_exit(each.actor, caf::exit_reason::user_shutdown);
    }
    return true;
  });
  publish_count();
}

void warm_pool::set_refilling(bool allowed) {
  if (std::exchange(refilling_, allowed) != allowed) refill();
}

void warm_pool::refill_soon(std::chrono::milliseconds delay) {
  if (std::exchange(refill_is_due_, true)) return;
  refill_timer_.set(std::chrono::steady_clock::now() + delay, owner_.inside([this] {
    refill_is_due_ = false;
    refill();
  }));
}

void warm_pool::refill() {
  const size_t most_in_all = 4 * size_t{most_};
  while (refilling_ && !refill_is_due_ && starting_ < owner_.host.cores) {
    size_t in_all = 0;
    const std::pair<const slot_kind, shelf>* emptiest = nullptr;
    for (const auto& entry : shelves_) {
      const size_t size = entry.second.slots.size();
      if (entry.first.snapshot.empty()) in_all += size;
      if (size < entry.second.demand.target() &&
          (!emptiest || size < emptiest->second.slots.size())) {
        emptiest = &entry;
      }
    }
    if (emptiest == nullptr || in_all >= most_in_all) return;
    owner_.detach(stock(emptiest->first));
  }
}

task<> warm_pool::stock(slot_kind kind) {
  const pool_slot_actor actor = spawn_pool_slot(owner_.host, self_, kind);
  shelf_for(kind).slots.push_back({actor});
  owner_.watch(actor.address(), [this, kind, actor](const caf::error& /*reason*/) {
    discard(kind, actor);
    owner_.host.metrics.count_restart("pool-slot");
    refill();
  });
  // One that waits for its template's command must not keep the other shelves empty.
  const size_t weight = owner_.host.starter->has_startup(kind.template_digest) ? 0 : 1;
  starting_ += weight;
  const auto started = co_await owner_.ask<pb::Done>(actor, await_ready());
  starting_ -= weight;
  if (const auto found = shelves_.find(kind); started && found != shelves_.end()) {
    for (slot& each : found->second.slots) each.ready = each.ready || each.actor == actor;
    publish_count();
  } else if (discard(kind, actor)) {
    log::warning("cannot fill the warm pool", {{"cause", started.error().message}});
    caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    refill_soon(delay_after_failure);
  }
  refill();
  co_return {};
}

/// Takes a slot off its shelf. False if it was not there.
bool warm_pool::discard(const slot_kind& kind, const pool_slot_actor& actor) {
  owner_.unwatch(actor.address());
  const auto found = shelves_.find(kind);
  if (found == shelves_.end()) return false;
  const size_t removed =
      std::erase_if(found->second.slots, [&](const slot& each) { return each.actor == actor; });
  publish_count();
  return removed > 0;
}

void warm_pool::trim_shelf(const slot_kind& kind, shelf& of) {
  while (of.slots.size() > of.demand.target()) {
    const pool_slot_actor surplus = of.slots.back().actor;
    discard(kind, surplus);
    caf::anon_send_exit(surplus, caf::exit_reason::user_shutdown);
  }
}

pb::PoolList warm_pool::show(const pb::GetPools& request) {
  if (!request.has_resize()) return show();
  least_ = request.resize().least();
  most_ = request.resize().most();
  for (auto& [kind, each] : shelves_) {
    const bool has_clones = !kind.snapshot.empty();
    each.demand.resize(has_clones ? 0 : least_, has_clones ? std::min(most_, most_clones) : most_);
    trim_shelf(kind, each);
  }
  refill();
  return show();
}

pb::PoolList warm_pool::show() const {
  pb::PoolList all;
  for (const auto& [kind, each] : shelves_) {
    if (!kind.snapshot.empty()) continue;
    pb::PoolList::Pool& pool = *all.add_pools();
    pool.set_node(owner_.host.settings.node_name);
    pool.set_backend(kind.backend);
    pool.set_template_digest(kind.template_digest);
    pool.set_is_for_runs(!kind.durable);
    pool.set_ready(std::ranges::count(each.slots, true, &slot::ready));
    pool.set_target(each.demand.target());
    pool.mutable_sizes()->set_least(least_);
    pool.mutable_sizes()->set_most(most_);
  }
  return all;
}

task<> warm_pool::follow_demand() {
  for (;;) {
    co_await owner_.sleep_for(pool_demand::period);
    for (auto& [kind, each] : shelves_) {
      each.demand.end_period();
      trim_shelf(kind, each);
    }
    std::erase_if(shelves_, [](const auto& entry) { return entry.second.demand.target() == 0; });
  }
}

void warm_pool::publish_count() const {
  size_t ready = 0;
  for (const auto& [kind, each] : shelves_)
    ready += std::ranges::count(each.slots, true, &slot::ready);
  owner_.host.metrics.set_sandboxes("warm", ready);
}

void warm_pool::list_slots(std::vector<supervised_actor>& into) const {
  for (const auto& [kind, each] : shelves_) {
    for (const slot& held : each.slots) into.emplace_back(held.actor);
  }
}

}  // namespace space
