#pragma once

#include "actors/local_interfaces.hpp"
#include "runtime/node/session_states.hpp"

namespace space {

/// A session actor decides when its session has a sandbox, which files it has, and how long it
/// lives. It does one such thing at a time.
class session : public actor_state {
 public:
  using interface = local_session;

  session(interface::pointer self, services& shared, local_node node, pb::SessionRecord record,
          const shared_fd& channel, const stream_peer& holder);

  interface::behavior_type behavior();

 private:
  const pb::Session& info() const { return record_.session(); }
  void describe(pb::ActorStatus& status) const override;
  std::vector<supervised_actor> children() const override { return {sandbox_, snapshot_job_}; }

  template <class T>
  task<T> in_turn(task<T> step) {
    const auto turn = co_await turns_.take_turn();
    if (host.cluster) co_await await_lease(record_.epoch());
    co_return co_await step;
  }

  /// A client does not wait for a lease: the session may come to have another owner.
  template <class T>
  caf::result<T> serve(task<T> step) {
    if (const result<> leased = check_lease(record_.epoch()); !leased)
      return to_caf(leased.error());
    return respond(in_turn(std::move(step)));
  }

  // ---- session.cpp: its record and its sandbox ----

  /// Nothing changes unless the store takes it.
  task<> save(pb::Session changed, std::string why = "");
  task<> move_on(session_event event, std::string why = "");
  task<pb::Session> inspect(bool with_usage);
  task<pb::Session> change_state(pb::ChangeState request);
  task<> set_paused(bool paused);
  task<> set_frozen(bool frozen);
  bool should_be_frozen() const { return info().state() == pb::PAUSED || short_of_memory_; }
  task<> freeze_for_node(bool frozen);
  void announce_freezing();
  void supervise_sandbox(os::unique_fd channel);
  void dismiss_sandbox(const char* why, pb::Error::Code fate = code::SANDBOX_LOST);
  task<> recover_from(caf::error reason);
  task<> adopt();
  task<> rejoin_guest();
  task<> stop_sandbox();
  result<> check_backend() const;
  task<> give_up_sandbox(std::string why);
  task<> wake(bool files_only);
  task<os::unique_fd> start_again(sandbox_plan plan);
  task<stream_end> open(pb::SessionCall call, stream_end client);

  // ---- session_network.cpp ----

  task<pb::Session> change_network(pb::ChangeNetwork request);
  void add_placeholders(pb::Defaults& defaults) const;

  // ---- session_snapshots.cpp ----

  task<pb::Activity> find_activity();
  task<> check_can_save();

  /// Processes, their logs, or anything in /dev/shm.
  task<bool> has_more_than_files();

  /// Whether processes run. That is an error if they cannot be saved, unless the user has
  /// accepted leaving them out.
  task<bool> check_processes(bool files_only, const char* fate);
  task<pinned_snapshot> run_snapshot_job(pb::Snapshot::Kind kind, snapshot_mode mode,
                                         bool files_only, std::string token);
  snapshot_mode files_mode(bool busy) const;
  task<pinned_snapshot> snapshot_now(capture how);
  task<pinned_snapshot> roll(const pb::FileSurvey& files);
  task<pb::Snapshot> take_snapshot(pb::TakeSnapshot request);
  task<> suspend_sandbox(bool files_only);
  task<> suspend_as(snapshot_mode mode, std::string why, pb::Error::Code fate = code::SANDBOX_LOST);
  task<pb::Snapshot> roll_back(pb::Rollback request);
  task<pb::Snapshot> replace_files(const pinned_snapshot& target, snapshot_mode mode,
                                   const pb::Rollback& request);
  task<pb::FileSurvey> survey(const pinned_snapshot& head);
  void on_tick();
  task<> take_rolling_snapshot();
  task<> roll_or_make_room(pb::FileSurvey files);
  uint64_t disk_allowance() const;
  task<> allow_extra_disk(uint64_t bytes);
  task<> suspend_if_idle();

  // ---- session_moves.cpp: in a cluster ----

  task<pinned_snapshot> share(pinned_snapshot taken);
  task<> upload_head();
  task<pb::Done> hand_over(bool files_only);
  task<> upload_whole(bool files_only);
  task<> arrive();
  task<> fetch_files();
  task<> report_loss(std::string token);

  // ---- session_lifetime.cpp ----

  void hold(const stream_peer& holder);
  void await_holder();
  task<> set_expiry(int64_t unix_ms);
  task<> lose_client();
  void watch_expiry();
  task<> expire();
  task<> set_ttl(pb::Session changed, int64_t unix_ms);
  task<pb::Done> keep(uint64_t ttl_ms);
  task<> end(std::string why);
  task<pb::Done> remove();

  interface::pointer self_;
  local_node node_;
  pb::SessionRecord record_;
  backend& backend_ = host.backends.of(record_.sandbox());
  workers& requests_ = host.requests_to(info().backend());
  std::shared_ptr<egress::scope> network_;
  turnstile turns_{*this};
  sandbox_actor sandbox_;
  snapshot_job_actor snapshot_job_;
  bool short_of_memory_ = false;

  steady_time last_active_ = std::chrono::steady_clock::now();
  steady_time clients_back_by_;  // Those that a snapshot has cut off.
  steady_time next_roll_;
  uint64_t cpu_seen_us_ = 0;
  bool may_have_changed_ = false;
  turnstile rolls_{*this};
  bool upload_is_due_ = host.cluster != nullptr;
  turnstile uploads_{*this};

  caf::actor_addr holder_;
  event_loop::timer holder_timer_{host.loop};
  event_loop::timer expiry_timer_{host.loop};
};

}  // namespace space
