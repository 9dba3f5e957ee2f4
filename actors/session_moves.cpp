// How a session's files reach the cluster's bucket, and how it leaves one node for another.
#include "actors/session.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/node/session_rules.hpp"

namespace space {

// One at a time, so that each needs only what has changed since the last.
task<pinned_snapshot> session::share(pinned_snapshot taken) {
  if (!host.cluster) co_return taken;
  const auto turn = co_await uploads_.take_turn();
  const share_snapshot order{taken, record_.epoch()};
  co_return co_await ask<pinned_snapshot>(node_, order);
}

/// Beside whatever the session does meanwhile. A failure is made up for at the next tick.
task<> session::upload_head() {
  if (!uploads_.is_free()) co_return {};
  const auto turn = co_await uploads_.take_turn();
  if (std::exchange(upload_is_due_, false)) {
    const pin_head ours{info().id()};
    auto head = co_await ask<pinned_snapshot>(node_, ours);
    if (head && head->pin) {
      const share_snapshot order{*head, record_.epoch()};
      head = co_await ask<pinned_snapshot>(node_, order);
    }
    if (head) co_return {};
    upload_is_due_ = true;
    co_return within(head.error(), "a rolling snapshot of ", info().id());
  }
  co_return {};
}

// With its processes even if it has none: the guest has logs and exits that no one has read.
task<> session::upload_whole(bool files_only) {
  SPACE_CO_CHECK(co_await adopt());
  const std::string why = "it is moving to another node";
  if (!sandbox_) {
    SPACE_CO_TRY(taken, co_await run_snapshot_job(pb::Snapshot::SUSPEND, snapshot_mode::files,
                                                  false, std::string()));
    if (taken.record.info().has_processes()) record_.set_saved_processes(taken.record.info().id());
    record_.set_is_uploaded(true);
    co_return co_await save(info(), why);
  }
  SPACE_CO_CHECK(co_await check_processes(files_only, "moving it would end"));
  const result<> can_save = co_await check_can_save();
  const snapshot_mode mode =
      can_save && !files_only ? snapshot_mode::processes_and_halt : snapshot_mode::files;
  SPACE_CO_CHECK(co_await set_frozen(true));
  record_.set_wakes_on_arrival(true);
  record_.set_pauses_on_arrival(info().state() == pb::PAUSED);
  result<> suspended = co_await suspend_as(mode, why, code::INTERRUPTED);
  if (!suspended) record_.clear_wakes_on_arrival();
  co_return suspended;
}

task<pb::Done> session::hand_over(bool files_only) {
  if (!host.cluster) co_return fail(code::UNSUPPORTED, "this node is in no cluster");
  if (!record_.needs_files() && !record_.is_uploaded()) {
    SPACE_CO_CHECK(co_await upload_whole(files_only));
  }
  auto release = [&rows = host.cluster->rows, id = info().id(), epoch = record_.epoch()] {
    return rows.release(id, epoch);
  };
  SPACE_CO_CHECK(co_await run_on(host.store_thread, release));
  co_await await_lease(record_.epoch());  // Or it is ours still, under the next.
  tell(node_, session_ended{info().id(), 0, "", true});
  quit(not_the_owner().value());
  co_return pb::Done();
}

/// One that was not running waits for its first use.
task<> session::arrive() {
  if (!record_.wakes_on_arrival()) co_return {};
  result<> fetched = co_await adopt();
  for (int tries = 0; !fetched && fetched.error().code == code::INTERRUPTED && tries < 3; ++tries)
    fetched = co_await adopt();
  if (!fetched) {
    pb::Session noted = info();
    noted.set_note(fetched.error().message);
    co_return co_await save(noted, std::string());
  }
  SPACE_CO_CHECK(co_await wake(false));
  if (record_.pauses_on_arrival()) co_return co_await set_paused(true);
  co_return {};
}

task<> session::fetch_files() {
  const pin_snapshot wanted{record_.tenant(), record_.origin(), true};
  SPACE_CO_TRY(origin, co_await ask<pinned_snapshot>(node_, wanted));
  if (!origin.pin && !record_.origin().empty())
    co_return fail(code::SANDBOX_LOST, "the cluster no longer has its snapshot ", record_.origin());
  auto make = [&ours = *host.cluster, &backend = backend_, origin,
               plan = plan_sandbox(record_)]() mutable -> result<> {
    SPACE_TRY(ours.files.provide_template(plan.template_digest));
    SPACE_TRY(backend.destroy(plan.id));  // Of an attempt that was cut short.
    if (origin.pin) return ours.pool->clone(origin.record.info().id(), plan.id);
    plan.has_files = false;
    SPACE_TRY(backend.start(plan));
    return backend.stop(plan.id);
  };
  SPACE_CO_CHECK(co_await run_on(host.cluster->fetches, make));
  record_.clear_needs_files();
  record_.set_is_uploaded(true);
  co_return co_await save(info(), std::string());
}

/// To one request, however often that is repeated.
task<> session::report_loss(std::string token) {
  if (record_.loss().empty()) co_return {};
  if (record_.loss_token().empty()) {
    record_.set_loss_token(token.empty() ? "none" : token);
    SPACE_CO_CHECK(co_await save(info(), std::string()));
  } else if (record_.loss_token() != token) {
    co_return {};
  }
  co_return fail(code::SANDBOX_LOST, record_.loss());
}

}  // namespace space
