// A connection actor turns one client's frames into typed messages, on behalf of its tenant.
#include "actors/local_interfaces.hpp"
#include "actors/support/stream_relay.hpp"
#include "runtime/node/log.hpp"

namespace space {
namespace {

const char* operation_of(const pb::Request& request) {
  const pb::GuestRequest& call = request.session_call().request();
  if (call.exec().transfer().direction() == pb::Transfer::CONNECT) return "port";
  if (call.exec().transfer().direction() == pb::Transfer::FILES) return "files";
  if (call.has_exec()) return call.exec().has_transfer() ? "copy" : "exec";
  if (call.has_attach()) return "attach";
  if (call.has_list_processes()) return "ps";
  if (call.has_kill()) return "kill";
  if (request.has_create_session()) return "create";
  if (request.has_list_sessions()) return "list";
  if (request.has_inspect_session()) return "inspect";
  if (request.has_remove_session()) return "remove";
  if (request.has_import_template()) return "import_template";
  if (request.has_take_snapshot()) return "snapshot";
  if (request.has_rollback()) return "rollback";
  if (request.has_branch()) return "branch";
  if (request.has_read_snapshot()) return "read_snapshot";
  if (request.has_subscribe()) return "events";
  if (request.has_change_network()) return "change_network";
  if (request.has_read_audit()) return "audit";
  if (!request.has_change_state()) return "other";
  if (request.change_state().state() == pb::RUNNING) return "resume";
  return request.change_state().state() == pb::PAUSED ? "pause" : "suspend";
}

class client_connection : public actor_state {
 public:
  using interface = relay_actor;

  client_connection(interface::pointer self, services& shared, daemon_actor daemon,
                    scheduler_actor scheduler, std::string tenant, bool may_share_kernel,
                    const shared_fd& socket, std::shared_ptr<const pb::AdminAccess> admin_access)
      : actor_state(self, shared, "connection"),
        self_(self),
        daemon_(std::move(daemon)),
        tenant_(std::move(tenant)),
        may_share_kernel_(may_share_kernel),
        admin_access_(std::move(admin_access)),
        client_(*this, std::move(*socket), multiplexer::role::acceptor,
                {.on_arrival = [this](const frame& arrived) { on_arrival(arrived); },
                 .on_closed = [this](uint32_t stream) { on_closed(stream); },
                 .on_broken = [this](const error& cause) { on_broken(cause); }}) {
    follow(daemon_.address());
    use_scheduler(std::move(scheduler));
    client_.start_reading();
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(),
            [this](frame& outgoing) { client_.send(std::move(outgoing)); }};
  }

 private:
  struct operation {
    const char* name;
    steady_time began;
  };

  void describe(pb::ActorStatus& status) const override {
    status.set_name(tenant_);
    status.set_state(concat(client_.open_streams(), " streams"));
  }

  void use_scheduler(scheduler_actor scheduler) {
    scheduler_ = std::move(scheduler);
    watch(scheduler_.address(), [this](const caf::error& /*reason*/) { detach(find_scheduler()); });
  }

  task<> find_scheduler() {
    co_await sleep_for(5ms);
    SPACE_CO_TRY(scheduler, co_await ask<scheduler_actor>(daemon_, pb::GetScheduler()));
    use_scheduler(scheduler);
    co_return {};
  }

  void on_arrival(const frame& arrived) {
    if (arrived.kind == frame_kind::open)
      detach(serve(arrived.stream, parse<pb::Request>(arrived)));
  }

  void on_closed(uint32_t stream) {
    if (const auto done = operations_.extract(stream)) {
      host.metrics.observe(done.mapped().name,
                           std::chrono::steady_clock::now() - done.mapped().began);
    }
  }

  /// A normal exit tells sessions and sandboxes that the client has gone for good.
  void on_broken(const error& cause) {
    if (cause.code != code::INTERRUPTED) {
      log::warning("dropped a client", {{"tenant", tenant_}, {"cause", cause.message}});
      client_.refuse(cause);
    }
    quit();
  }

  task<> serve(uint32_t stream, result<pb::Request> request) {
    result<> outcome = request.map([](const auto&) {});
    // A client could otherwise pile up work by closing each stream as it opens it.
    if (++under_way_ > static_cast<int>(max_streams))
      outcome = fail(code::LIMIT, "too many requests at once");
    if (outcome) {
      operations_[stream] = {operation_of(*request), std::chrono::steady_clock::now()};
      if (host.cluster && !request->has_diagnose()) {
        unanswered_.insert(stream);
        if (!std::exchange(watches_lease_, true)) detach(give_up_without_lease());
      }
      outcome = co_await carry_out(stream, std::move(*request));
      unanswered_.erase(stream);
    }
    --under_way_;
    if (!outcome) client_.send(close_frame(stream, to_reply(outcome.error())));
    co_return {};
  }

  /// A write waits for the database however long that takes, to know its outcome. A client need
  /// not.
  task<> give_up_without_lease() {
    while (!unanswered_.empty()) {
      co_await sleep_for(host.settings.cluster.lease);
      const result<> leased = check_lease(host.epoch());
      if (leased) continue;
      for (const uint32_t stream : std::exchange(unanswered_, {}))
        client_.send(close_frame(stream, to_reply(leased.error())));
    }
    watches_lease_ = false;
    co_return {};
  }

  /// Closes the stream with the answer, which goes in `field` of the reply.
  template <class Answer>
  task<> reply_with(uint32_t stream, Answer* (pb::Reply::*field)(), task<Answer> work) {
    SPACE_CO_TRY(answer, co_await work);
    pb::Reply reply;
    *(reply.*field)() = std::move(answer);
    client_.send(close_frame(stream, reply));
    co_return {};
  }

  template <class Answer, class Request>
  task<> pass_on(uint32_t stream, Answer* (pb::Reply::*field)(), const Request& request) {
    return reply_with(stream, field, ask<Answer>(scheduler_, tenant_, request));
  }

  /// Whatever the client has said.
  template <class Request>
  Request vouched(Request request) const {
    request.set_may_share_kernel(may_share_kernel_);
    return request;
  }

  task<> join(uint32_t stream, task<stream_end> work) {
    SPACE_CO_TRY(other, co_await work);
    client_.join(stream, other);
    co_return {};
  }

  task<> carry_out(uint32_t stream, pb::Request request) {
    using enum pb::Request::KindCase;
    using reply = pb::Reply;
    const stream_end ours{self_, stream};
    switch (request.kind_case()) {
      case kCreateSession:
        return reply_with(stream, &reply::mutable_session,
                          create(vouched(request.create_session())));
      case kListSessions:
        return pass_on(stream, &reply::mutable_sessions, request.list_sessions());
      case kInspectSession:
        return reply_with(stream, &reply::mutable_session,
                          ask_session<pb::Session>(request.inspect_session()));
      case kRemoveSession:
        return reply_with(stream, &reply::mutable_done,
                          ask_session<pb::Done>(request.remove_session()));
      case kKeepSession:
        return reply_with(stream, &reply::mutable_done,
                          ask_session<pb::Done>(request.keep_session()));
      case kSessionCall:
        return join(stream, call_guest(std::move(*request.mutable_session_call()), ours));
      case kImportTemplate:
        return join(stream, ask<stream_end>(scheduler_, tenant_, request.import_template(), ours));
      case kListTemplates:
        return pass_on(stream, &reply::mutable_templates, request.list_templates());
      case kRemoveTemplate:
        return pass_on(stream, &reply::mutable_done, request.remove_template());
      case kDiagnose:
        return pass_on(stream, &reply::mutable_diagnosis, vouched(request.diagnose()));
      case kAdminAccess:
        return reply_with(stream, &reply::mutable_admin_access, admin_access());
      case kChangeState:
        return reply_with(stream, &reply::mutable_session,
                          ask_session<pb::Session>(request.change_state()));
      case kTakeSnapshot:
        return reply_with(stream, &reply::mutable_snapshot,
                          ask_session<pb::Snapshot>(request.take_snapshot()));
      case kRollback:
        return reply_with(stream, &reply::mutable_snapshot,
                          ask_session<pb::Snapshot>(request.rollback()));
      case kBranch:
        return pass_on(stream, &reply::mutable_sessions, vouched(request.branch()));
      case kListSnapshots:
        return pass_on(stream, &reply::mutable_snapshots, request.list_snapshots());
      case kRemoveSnapshot:
        return pass_on(stream, &reply::mutable_done, request.remove_snapshot());
      case kReadSnapshot:
        return join(stream, ask<stream_end>(scheduler_, tenant_, request.read_snapshot(), ours));
      case kSubscribe:
        return join(stream, ask<stream_end>(scheduler_, tenant_, request.subscribe(), ours));
      case kChangeNetwork:
        return reply_with(stream, &reply::mutable_session,
                          ask_session<pb::Session>(request.change_network()));
      case kSetSecret:
        return pass_on(stream, &reply::mutable_secret, request.set_secret());
      case kListSecrets:
        return pass_on(stream, &reply::mutable_secrets, request.list_secrets());
      case kRemoveSecret:
        return pass_on(stream, &reply::mutable_done, request.remove_secret());
      case kBeginLogin:
        return pass_on(stream, &reply::mutable_login, request.begin_login());
      case kFinishLogin:
        return pass_on(stream, &reply::mutable_login, request.finish_login());
      case kReadAudit:
        return join(stream, ask<stream_end>(scheduler_, tenant_, request.read_audit(), ours));
      case kVerifyAudit:
        return pass_on(stream, &reply::mutable_audit_report, request.verify_audit());
      case kCreateKey:
        return pass_on(stream, &reply::mutable_key, request.create_key());
      case kListKeys:
        return pass_on(stream, &reply::mutable_keys, request.list_keys());
      case kRemoveKey:
        return pass_on(stream, &reply::mutable_done, request.remove_key());
      case KIND_NOT_SET:
        break;
    }
    return unknown_request();
  }

  static task<> unknown_request() {
    co_return fail(code::UNSUPPORTED,
                   "an unknown request: this spaced may be older than its client");
  }

  task<pb::AdminAccess> admin_access() {
    if (!admin_access_) co_return fail(code::DENIED, "only root may administer the node");
    co_return *admin_access_;
  }

  task<session_actor> find(const std::string& session) {
    pb::FindSession request;
    request.set_session(session);
    return ask<session_actor>(scheduler_, tenant_, request);
  }

  template <class Answer, class Request>
  task<Answer> ask_session(Request request) {
    SPACE_CO_TRY(session, co_await find(request.session()));
    auto answer = co_await ask<Answer>(session, request);
    if (!answer && answer.error().code == code::INTERRUPTED) {
      SPACE_CO_CHECK(co_await find(request.session()));  // It may have ended, and not crashed.
    }
    co_return answer;
  }

  task<stream_end> call_guest(pb::SessionCall call, stream_end ours) {
    const steady_time arrived = std::chrono::steady_clock::now();
    SPACE_CO_TRY(session, co_await find(call.session()));
    if (const uint64_t age = call.first_sent_ms_ago(); age > 0)
      call.set_first_sent_ms_ago(age + (std::chrono::steady_clock::now() - arrived) / 1ms);
    if (call.hold()) hold(call.session(), session);
    co_return co_await ask<stream_end>(session, std::move(call), std::move(ours));
  }

  task<pb::Session> create(pb::CreateSession request) {
    const stream_peer holder = self_;
    SPACE_CO_TRY(session,
                 co_await ask<pb::Session>(scheduler_, tenant_, std::move(request), holder));
    if (session.lifetime() != pb::UNTIL_REMOVED) detach(find_and_hold(session.id(), 0ms));
    co_return session;
  }

  /// A session actor that is restarted has forgotten who holds it.
  void hold(const std::string& id, const session_actor& session) {
    tell(session, hold_atom::value, stream_peer(self_));
    watch(session.address(), [this, id](const caf::error& reason) {
      if (from_caf(reason).code != code::NOT_FOUND) detach(find_and_hold(id, 100ms));
    });
  }

  task<> find_and_hold(std::string id, std::chrono::milliseconds pause) {
    for (;; pause = 100ms) {
      if (pause > 0ms) co_await sleep_for(pause);
      const auto session = co_await find(id);
      if (session) hold(id, *session);
      if (session || session.error().code != code::INTERRUPTED) co_return {};
    }
  }

  interface::pointer self_;
  daemon_actor daemon_;
  scheduler_actor scheduler_;
  std::string tenant_;
  bool may_share_kernel_;
  std::shared_ptr<const pb::AdminAccess> admin_access_;
  stream_relay client_;
  std::unordered_map<uint32_t, operation> operations_;
  int under_way_ = 0;
  std::set<uint32_t> unanswered_;  // In a cluster.
  bool watches_lease_ = false;
};

}  // namespace

relay_actor spawn_connection(services& host, const daemon_actor& daemon, scheduler_actor scheduler,
                             std::string tenant, bool may_share_kernel, os::unique_fd socket,
                             std::shared_ptr<const pb::AdminAccess> admin_access) {
  return spawn_actor<client_connection>(
      daemon.home_system(), host, daemon, std::move(scheduler), std::move(tenant), may_share_kernel,
      std::make_shared<os::unique_fd>(std::move(socket)), std::move(admin_access));
}

}  // namespace space
