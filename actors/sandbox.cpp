// A sandbox actor owns the channel to one guest, and trusts nothing that comes from it.
#include <csignal>

#include "actors/local_interfaces.hpp"
#include "actors/support/stream_relay.hpp"

namespace space {
namespace {

constexpr auto hello_patience = 20s;
constexpr uint32_t own_stream =
    0;  // Our own question to the guest. No real stream has this number.

class sandbox : public actor_state {
 public:
  using interface = sandbox_actor;

  sandbox(interface::pointer self, services& shared, const caf::actor_addr& session, std::string id,
          uint64_t memory_limit, bool durable, const shared_fd& channel)
      : actor_state(self, shared, "sandbox"),
        self_(self),
        id_(std::move(id)),
        memory_limit_(memory_limit),
        guest_(*this, std::move(*channel), multiplexer::role::opener,
               {.on_arrival = [this](frame& arrived) { on_arrival(arrived); },
                .on_closed = [this](uint32_t stream) { commands_.erase(stream); },
                .on_broken = [this](const error& cause) { on_broken(cause); }}) {
    follow(session);
    detach(listen(durable));
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
            [this](frame& outgoing) {
              outgoing.stream == own_stream ? on_own_reply(outgoing)
                                            : guest_.send(std::move(outgoing));
            },
            [this](pb::GuestRequest& request, const stream_end& client) {
              return to_response(open(request, client));
            },
            [this](const standing_notice& notice) {
              notice_.set_notice(notice.text);
              if (!notice.text.empty()) guest_.broadcast(notice_);
            },
            [this](count_commands which) { return respond(count(which.with_finished)); }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(id_);
    status.set_state(guest_.greeted() ? concat(guest_.open_streams(), " streams") : "connecting");
  }

  // Its commands start at once, but are not heard until the session's row is on disk. So nobody
  // learns of an fsync whose session a power cut could still take away.
  task<> listen(bool durable) {
    result<> flushed;
    auto flush = [&host = host] { return host.state.flush(); };
    if (durable) flushed = co_await run_on(host.flushes, flush);
    guest_.start_reading();
    SPACE_CO_CHECK(flushed);
    co_await sleep_for(hello_patience);
    if (!guest_.greeted()) quit({code::INTERRUPTED, "the sandbox's guest does not answer"});
    co_return {};
  }

  task<uint64_t> count(bool with_finished) {
    if (!with_finished || !commands_.empty()) co_return commands_.size();
    pb::GuestRequest request;
    request.mutable_list_processes();
    const stream_end ours{self_, own_stream};
    SPACE_CO_CHECK(guest_.open(request, ours));
    auto wait = [this](std::coroutine_handle<> self) { own_waiter_ = self; };
    co_await suspend(wait);
    if (own_reply_.has_error()) co_return failure(to_error(own_reply_.error()));
    co_return own_reply_.processes().processes_size();
  }

  void on_own_reply(const frame& arrived) {
    if (arrived.kind != frame_kind::close || !own_waiter_) return;
    own_reply_ = parse<pb::Reply>(arrived).value_or(pb::Reply());
    std::exchange(own_waiter_, nullptr).resume();
  }

  result<stream_end> open(pb::GuestRequest& request, const stream_end& client) {
    if (request.has_exec())
      request.mutable_exec()->set_oom_kills_before(host.sandboxes.oom_kills(id_));
    const uint32_t stream = SPACE_TRY(guest_.open(request, client));
    if (request.has_exec()) commands_.insert(stream);
    if (request.has_kill()) host.metrics.count_kill("user");
    if (!notice_.notice().empty()) tell(client.peer, event_frame(client.stream, notice_));
    return stream_end{self_, stream};
  }

  void on_arrival(frame& arrived) {
    if (arrived.kind != frame_kind::close) return;
    auto reply = parse<pb::Reply>(arrived);
    if (!reply) reply = to_reply(within(reply.error(), "the sandbox's guest").value());
    if (reply->has_exit()) explain(*reply->mutable_exit(), commands_.contains(arrived.stream));
    arrived = close_frame(arrived.stream, *reply);
  }

  /// The guest sees only a SIGKILL. The cause shows from outside.
  void explain(pb::Exit& exit, bool just_ended) {
    if (just_ended && exit.reason() == pb::Exit::TIMED_OUT) host.metrics.count_kill("timeout");
    exit.clear_out_of_memory();
    // If it ended long ago, the kills since then may be of others.
    if (!just_ended && (exit.reason() != pb::Exit::SIGNALLED || exit.signal() != SIGKILL)) return;
    const uint64_t oom_kills = host.sandboxes.oom_kills(id_);
    if (oom_kills <= exit.oom_kills_before()) return;
    exit.mutable_out_of_memory()->set_limit_bytes(memory_limit_);
    exit.mutable_out_of_memory()->set_peak_bytes(host.sandboxes.peak_memory(id_));
    host.metrics.count_kill("out_of_memory",
                            oom_kills - std::max(exit.oom_kills_before(), counted_oom_kills_));
    counted_oom_kills_ = oom_kills;
  }

  /// A living guest never hangs up, nor breaks the protocol.
  void on_broken(const error& cause) {
    if (cause.code == code::LIMIT) return quit({code::INTERRUPTED, cause.message});  // Only slow.
    const bool hung_up = cause.code == code::INTERRUPTED;
    quit({code::SANDBOX_LOST,
          hung_up ? "the sandbox died" : "the sandbox's guest failed: " + cause.message});
  }

  interface::pointer self_;
  std::string id_;
  uint64_t memory_limit_;
  stream_relay guest_;
  std::set<uint32_t> commands_;  // The streams of Exec requests.
  std::coroutine_handle<> own_waiter_;
  pb::Reply own_reply_;
  uint64_t counted_oom_kills_ = 0;
  pb::Event notice_;
};

}  // namespace

sandbox_actor spawn_sandbox(services& host, const supervised_actor& session, std::string id,
                            uint64_t memory_limit, bool durable, os::unique_fd channel) {
  return spawn_actor<sandbox>(session.home_system(), host, session.address(), std::move(id),
                              memory_limit, durable,
                              std::make_shared<os::unique_fd>(std::move(channel)));
}

}  // namespace space
