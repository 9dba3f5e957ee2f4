#include "runtime/node/services.hpp"

#include <algorithm>
#include <thread>

#include "runtime/cluster/member.hpp"
#include "runtime/egress/engine.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/starter.hpp"

namespace space {

fresh_sandbox::fresh_sandbox(services& host, std::string sandbox_id, os::unique_fd socket)
    : id(std::move(sandbox_id)),
      channel(std::move(socket)),
      ownership([&host, doomed = id] { host.destroy_soon(doomed); }) {}

services::services(config with, event_loop& on, backend_set& isolation, template_store& files,
                   private_state& opened)
    : settings(std::move(with)),
      loop(on),
      backends(isolation),
      templates(files),
      kept(opened),
      state(opened.state),
      local(opened.own_state ? *opened.own_state : opened.state),
      vault(*opened.vault),
      audit(*opened.audit),
      keys(*opened.keys),
      cores(std::clamp(std::thread::hardware_concurrency(), 1U, 16U)),
      egress(std::make_unique<egress::engine>(settings, opened, metrics, cores)),
      starter(std::make_unique<space::starter>(*this)),
      probes(std::make_unique<space::probes>(*this)),
      cluster(opened.own_state ? std::make_unique<space::cluster::member>(*this) : nullptr) {
  audit.start(metrics);
  vault.start(metrics);
}

services::~services() { finish(); }

void services::finish() {
  if (cluster) cluster->finish();
  // Each may hand work to those after it.
  for (workers* each : {&logins, &credentials, &imports, &reads, &startups, &slow_starts,
                        &slow_requests, &snapshots, &requests, &store_thread, &flushes, &chores})
    each->finish();
  vault.finish();
  egress->finish();
  audit.finish();
}

void services::await_room() {
  constexpr size_t max_backlog = 64;
  constexpr auto patience = std::chrono::milliseconds(100);
  std::unique_lock lock(mutex_);
  destroyed_one_.wait_for(lock, patience,
                          [this] { return waiting_for_destruction_ < max_backlog; });
}

void services::delete_snapshot_soon(const std::string& backend, const std::string& snapshot,
                                    std::vector<pb::SnapshotRecord> children) {
  constexpr std::string_view what = "cannot delete a snapshot";
  std::unique_lock queueing(mutex_);
  const auto place = being_deleted_.insert(snapshot);
  queueing.unlock();
  const auto under_way = std::make_shared<provisional>([this, place] {
    const std::lock_guard lock(mutex_);
    being_deleted_.erase(place);
    deleted_one_.notify_all();
  });
  run_chore(store_thread, what, [=, this, children = std::move(children)]() -> result<> {
    SPACE_TRY(local.remove_snapshot(snapshot, children));
    run_chore(chores, what, [this, backend, snapshot, under_way] {
      return backends.named(backend).delete_snapshot(snapshot);
    });
    return {};
  });
}

void services::await_deletion(const std::string& snapshot) {
  std::unique_lock lock(mutex_);
  deleted_one_.wait(lock, [&] { return !being_deleted_.contains(snapshot); });
}

uint64_t services::epoch() const { return cluster ? cluster->lease.epoch() : 0; }

void services::run_chore(workers& on, std::string_view what, std::function<result<>()> chore) {
  on.submit([what, chore = std::move(chore)] {
    if (const auto done = chore(); !done) log::error(what, {{"cause", done.error().message}});
  });
}

void services::destroy_soon(const std::string& sandbox) {
  const std::lock_guard queueing(mutex_);
  ++waiting_for_destruction_;
  run_chore(chores, "cannot destroy a sandbox", [this, sandbox] {
    auto destroyed = backends.of(sandbox).destroy(sandbox);
    const std::lock_guard lock(mutex_);
    --waiting_for_destruction_;
    destroyed_one_.notify_one();
    return destroyed;
  });
}

void services::flush_store_soon() {
  run_chore(flushes, "cannot flush the store", [this] { return state.flush(); });
}

}  // namespace space
