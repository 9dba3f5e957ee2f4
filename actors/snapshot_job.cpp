// A snapshot job makes one snapshot, and has the node publish it once it is whole and durable.
#include "actors/local_interfaces.hpp"

namespace space {
namespace {

class snapshot_job : public actor_state {
 public:
  using interface = snapshot_job_actor;

  snapshot_job(interface::pointer self, services& shared, const caf::actor_addr& session,
               local_node node, pb::SnapshotRecord draft, snapshot_plan plan)
      : actor_state(self, shared, "snapshot-job"),
        node_(std::move(node)),
        record_(std::move(draft)),
        plan_(std::move(plan)) {
    follow(session);
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(), [this](await_snapshot) { return respond(run()); }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(record_.info().id());
    status.set_state("taking");
  }

  task<pinned_snapshot> run() {
    auto taken = co_await take();
    quit();
    co_return taken;
  }

  // The row goes first, so that its flush can overlap the filesystem's. Recovery drops a row that
  // has no files. Each worker shares the ownership, so nothing is released under its hands.
  task<pinned_snapshot> take() {
    const auto ownership = std::make_shared<provisional>(
        [&host = host, backend = backend_of(record_.sandbox()), id = record_.info().id()] {
          host.delete_snapshot_soon(backend, id);
        });
    auto write = [&host = host, record = record_, ownership] { return host.local.put(record); };
    SPACE_CO_CHECK(co_await run_on(host.store_thread, write));

    auto flush = [&host = host] { return host.local.flush(); };
    auto flushing = begin(run_on(host.flushes, flush));
    auto snapshot = [&host = host, sandbox = record_.sandbox(), plan = plan_, ownership] {
      return host.backends.of(sandbox).snapshot(sandbox, plan);
    };
    SPACE_CO_TRY(facts, co_await run_on(host.snapshots, snapshot));
    SPACE_CO_CHECK(co_await flushing);

    *record_.mutable_facts() = facts;
    snapshot_taken whole{record_, ownership};
    co_return co_await ask<pinned_snapshot>(node_, std::move(whole));
  }

  local_node node_;
  pb::SnapshotRecord record_;
  snapshot_plan plan_;
};

}  // namespace

snapshot_job_actor spawn_snapshot_job(services& host, const supervised_actor& session,
                                      local_node node, pb::SnapshotRecord draft,
                                      snapshot_plan plan) {
  return spawn_actor<snapshot_job>(session.home_system(), host, session.address(), std::move(node),
                                   std::move(draft), std::move(plan));
}

}  // namespace space
