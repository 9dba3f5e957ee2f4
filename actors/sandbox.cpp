// A sandbox actor owns the channel to one guest, and trusts nothing that comes from it.
#include <csignal>
#include <list>

#include "actors/local_interfaces.hpp"
#include "actors/support/stream_relay.hpp"
#include "runtime/egress/admission.hpp"

namespace space {
namespace {

constexpr auto hello_patience = 20s;

class sandbox : public actor_state {
 public:
  using interface = sandbox_actor;

  sandbox(interface::pointer self, services& shared, const caf::actor_addr& session,
          const pb::SessionRecord& record, std::shared_ptr<egress::scope> network,
          const shared_fd& channel)
      : actor_state(self, shared, "sandbox"),
        self_(self),
        id_(record.sandbox()),
        backend_(host.backends.of(id_)),
        memory_limit_(record.session().limits().memory_bytes()),
        network_(std::move(network)),
        guest_(*this, std::move(*channel), multiplexer::role::opener,
               {.on_arrival = [this](frame& arrived) { on_arrival(arrived); },
                .on_closed = [this](uint32_t stream) { on_closed(stream); },
                .on_broken = [this](const error& cause) { on_broken(cause); }}) {
    follow(session);
    pb::GuestRequest request;
    request.mutable_offer_connections();
    offers_ = guest_.open_for_owner(request).value_or(0);
    const bool is_mute = record.session().state() == pb::PAUSED && !backend_.answers_while_frozen();
    detach(listen(record.session().lifetime() != pb::WITH_CLIENT, !is_mute));
  }

  ~sandbox() override {
    for (const auto& [stream, begun] : commands_) network_->end_command(begun.number);
  }

  sandbox(const sandbox&) = delete;
  sandbox& operator=(const sandbox&) = delete;

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
            [this](frame& outgoing) { guest_.send(std::move(outgoing)); },
            [this](pb::GuestRequest& request, const stream_end& client) {
              return to_response(open(request, client));
            },
            [this](const standing_notice& notice) {
              notice_.set_notice(notice.text);
              if (!notice.text.empty()) guest_.broadcast(notice_);
            },
            [this](count_in_sandbox which) { return respond(count(which)); },
            [this](part_from_guest) { return respond(part()); }};
  }

 private:
  struct command {
    uint64_t number;
    pb::AuditCommand audited;
  };

  void describe(pb::ActorStatus& status) const override {
    status.set_name(id_);
    status.set_state(guest_.greeted() ? concat(guest_.open_streams(), " streams") : "connecting");
  }

  std::vector<supervised_actor> children() const override {
    return {egress_.begin(), egress_.end()};
  }

  // Its commands start at once, but are not heard until the session's row is on disk. So nobody
  // learns of an fsync whose session a power cut could still take away, and none of its connections
  // is served.
  task<> listen(bool durable, bool expects_hello) {
    result<> flushed;
    auto flush = [&host = host] { return host.state.flush(); };
    if (durable) flushed = co_await run_on(host.flushes, flush);
    guest_.start_reading();
    SPACE_CO_CHECK(flushed);
    co_await sleep_for(hello_patience);
    if (expects_hello && !guest_.greeted() && !has_parted_)
      quit({code::INTERRUPTED, "the sandbox's guest does not answer"});
    co_return {};
  }

  task<uint64_t> count(count_in_sandbox which) {
    if (which.what == count_in_sandbox::users) co_return guest_.open_streams() + egress_.size();
    if (which.what == count_in_sandbox::commands || !commands_.empty()) co_return commands_.size();
    pb::GuestRequest request;
    request.mutable_list_processes();
    SPACE_CO_TRY(stream, guest_.open_for_owner(request));
    own_question_ = stream;
    auto wait = [this](std::coroutine_handle<> self) { own_waiter_ = self; };
    co_await suspend(wait);
    if (own_reply_.has_error()) co_return failure(to_error(own_reply_.error()));
    co_return own_reply_.processes().processes_size();
  }

  task<pb::Done> part() {
    has_parted_ = true;
    guest_.hang_up();
    for (const supervised_actor& each : egress_)
      self_->send_exit(each, caf::exit_reason::user_shutdown);
    while (!egress_.empty()) co_await sleep_for(1ms);
    co_return pb::Done();
  }

  void on_own_reply(const frame& arrived) {
    if (arrived.kind != frame_kind::close || !own_waiter_) return;
    own_reply_ = parse<pb::Reply>(arrived).value_or(pb::Reply());
    std::exchange(own_waiter_, nullptr).resume();
  }

  result<stream_end> open(pb::GuestRequest& request, const stream_end& client) {
    if (request.has_offer_connections()) return fail(code::DENIED, "only the node may ask that");
    if (request.has_exec()) request.mutable_exec()->set_oom_kills_before(backend_.oom_kills(id_));
    const uint32_t stream = SPACE_TRY(guest_.open(request, client));
    if (request.has_exec()) begin_command(stream, request.exec());
    if (request.has_kill()) record_kill(request.kill());
    if (!notice_.notice().empty()) tell(client.peer, event_frame(client.stream, notice_));
    return stream_end{self_, stream};
  }

  void begin_command(uint32_t stream, const pb::Exec& request) {
    command& begun = commands_[stream] = {network_->begin_command()};
    *begun.audited.mutable_argv() = request.argv();
    if (request.has_transfer()) *begun.audited.mutable_transfer() = request.transfer();
    if (!request.was_started()) network_->record_command(begun.audited);
  }

  void record_kill(const pb::Kill& request) {
    host.metrics.count_kill("user");
    pb::AuditCommand audited;
    audited.add_argv("(kill)");
    audited.add_argv(concat('-', request.signal() == 0 ? SIGKILL : request.signal()));
    audited.add_argv(concat(request.process()));
    network_->record_command(std::move(audited));
  }

  void on_closed(uint32_t stream) {
    if (const auto ended = commands_.extract(stream)) network_->end_command(ended.mapped().number);
  }

  void on_arrival(frame& arrived) {
    if (arrived.stream == offers_) return on_offer(arrived);
    if (arrived.stream == own_question_) return on_own_reply(arrived);
    if (arrived.kind != frame_kind::close) return;
    auto reply = parse<pb::Reply>(arrived);
    if (!reply) reply = to_reply(within(reply.error(), "the sandbox's guest").value());
    if (reply->has_exit()) on_command_exit(arrived.stream, *reply->mutable_exit());
    arrived = close_frame(arrived.stream, *reply);
  }

  void on_command_exit(uint32_t stream, pb::Exit& exit) {
    auto ended = commands_.extract(stream);
    exit.clear_denials();
    exit.clear_denials_left_out();
    explain(exit, !ended.empty());
    if (!ended) return;
    *ended.mapped().audited.mutable_exit() = exit;
    network_->record_command(std::move(ended.mapped().audited));
    network_->end_command(ended.mapped().number).report_in(exit);
  }

  void on_offer(const frame& arrived) {
    guest_.consumed(arrived);
    const pb::Dial dial = parse<pb::Event>(arrived).value_or(pb::Event()).dial();
    os::unique_fd socket = guest_.take_socket(dial.socket_cookie());
    if (has_parted_) return;
    if (!socket) socket = backend_.fetch_socket(id_, dial.socket_cookie());
    auto admitted = egress::admission::grant(network_, dial, std::move(socket));
    if (!admitted) return;
    const supervised_actor child = spawn_egress(host, self_, std::move(admitted));
    watch(child.address(), [this, place = egress_.insert(egress_.end(), child)](
                               const caf::error& /*reason*/) { egress_.erase(place); });
  }

  /// The guest sees only a SIGKILL. The cause shows from outside.
  void explain(pb::Exit& exit, bool just_ended) {
    if (just_ended && exit.reason() == pb::Exit::TIMED_OUT) host.metrics.count_kill("timeout");
    exit.clear_out_of_memory();
    // If it ended long ago, the kills since then may be of others.
    if (!just_ended && (exit.reason() != pb::Exit::SIGNALLED || exit.signal() != SIGKILL)) return;
    const uint64_t oom_kills = backend_.oom_kills(id_);
    if (oom_kills <= exit.oom_kills_before()) return;
    exit.mutable_out_of_memory()->set_limit_bytes(memory_limit_);
    exit.mutable_out_of_memory()->set_peak_bytes(backend_.peak_memory(id_));
    host.metrics.count_kill("out_of_memory",
                            oom_kills - std::max(exit.oom_kills_before(), counted_oom_kills_));
    counted_oom_kills_ = oom_kills;
  }

  /// A living guest never hangs up, nor breaks the protocol.
  void on_broken(const error& cause) {
    if (has_parted_) return;
    if (cause.code == code::LIMIT) return quit({code::INTERRUPTED, cause.message});  // Only slow.
    if (cause.code == code::INTERRUPTED) return detach(explain_loss());
    quit({code::SANDBOX_LOST, "the sandbox's guest failed: " + cause.message});
  }

  task<> explain_loss() {
    auto inquire = [&backend = backend_, id = id_] {
      return result<std::string>(backend.why_lost(id));
    };
    SPACE_CO_TRY(why, co_await run_on(host.requests_to(backend_of(id_)), inquire));
    quit({code::SANDBOX_LOST, why.empty() ? "the sandbox died" : why});
    co_return {};
  }

  interface::pointer self_;
  std::string id_;
  backend& backend_;
  uint64_t memory_limit_;
  std::shared_ptr<egress::scope> network_;
  stream_relay guest_;
  std::map<uint32_t, command> commands_;  // By the streams of Exec requests.
  uint32_t offers_ = 0;
  std::list<supervised_actor> egress_;
  uint32_t own_question_ = 0;
  std::coroutine_handle<> own_waiter_;
  pb::Reply own_reply_;
  uint64_t counted_oom_kills_ = 0;
  pb::Event notice_;
  bool has_parted_ = false;
};

}  // namespace

sandbox_actor spawn_sandbox(services& host, const supervised_actor& session,
                            const pb::SessionRecord& record, std::shared_ptr<egress::scope> network,
                            os::unique_fd channel) {
  return spawn_actor<sandbox>(session.home_system(), host, session.address(), record,
                              std::move(network),
                              std::make_shared<os::unique_fd>(std::move(channel)));
}

}  // namespace space
