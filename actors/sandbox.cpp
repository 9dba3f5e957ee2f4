// A sandbox actor owns the channel to one guest, and trusts nothing that comes from it.
#include "actors/local_interfaces.hpp"
#include "actors/support/stream_relay.hpp"

namespace space {
namespace {

constexpr auto hello_patience = 20s;

class sandbox : public actor_state {
 public:
  using interface = sandbox_actor;

  sandbox(interface::pointer self, services& shared, const caf::actor_addr& session, std::string id,
          uint64_t memory_limit, const shared_fd& channel)
      : actor_state(self, shared, "sandbox"),
        self_(self),
        id_(std::move(id)),
        memory_limit_(memory_limit),
        guest_(*this, std::move(*channel), multiplexer::role::opener,
               {.on_arrival = [this](frame& arrived) { on_arrival(arrived); },
                .on_closed = [this](uint32_t stream) { commands_.erase(stream); },
                .on_broken = [this](const error& cause) { on_broken(cause); }}) {
    follow(session);
    detach(expect_hello());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(),
            [this](frame& outgoing) { guest_.send(std::move(outgoing)); },
            [this](const pb::GuestRequest& request, const stream_end& client) {
              return to_response(open(request, client));
            },
            [this](const standing_notice& notice) {
              notice_.set_notice(notice.text);
              if (!notice.text.empty()) guest_.broadcast(notice_);
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(id_);
    status.set_state(guest_.greeted() ? concat(guest_.open_streams(), " streams") : "connecting");
  }

  task<> expect_hello() {
    co_await sleep_for(hello_patience);
    if (!guest_.greeted()) quit({code::INTERRUPTED, "the sandbox's guest does not answer"});
    co_return {};
  }

  result<stream_end> open(const pb::GuestRequest& request, const stream_end& client) {
    const uint32_t stream = SPACE_TRY(guest_.open(request, client));
    if (request.has_exec() || request.has_attach())
      commands_[stream] = host.sandboxes.oom_kills(id_);
    if (request.has_kill()) host.metrics.count_kill("user");
    if (!notice_.notice().empty()) tell(client.peer, event_frame(client.stream, notice_));
    return stream_end{self_, stream};
  }

  void on_arrival(frame& arrived) {
    if (arrived.kind != frame_kind::close) return;
    auto reply = parse<pb::Reply>(arrived);
    if (!reply) reply = to_reply(within(reply.error(), "the sandbox's guest").value());
    const auto command = commands_.find(arrived.stream);
    if (reply->has_exit() && command != commands_.end())
      explain(*reply->mutable_exit(), command->second);
    arrived = close_frame(arrived.stream, *reply);
  }

  /// The guest sees only a SIGKILL. The cause shows from outside.
  void explain(pb::Exit& exit, uint64_t oom_kills_at_start) {
    if (exit.reason() == pb::Exit::TIMED_OUT) host.metrics.count_kill("timeout");
    exit.clear_out_of_memory();
    const uint64_t oom_kills = host.sandboxes.oom_kills(id_);
    if (oom_kills <= oom_kills_at_start) return;
    exit.mutable_out_of_memory()->set_limit_bytes(memory_limit_);
    exit.mutable_out_of_memory()->set_peak_bytes(host.sandboxes.peak_memory(id_));
    host.metrics.count_kill("out_of_memory",
                            oom_kills - std::max(oom_kills_at_start, counted_oom_kills_));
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
  std::unordered_map<uint32_t, uint64_t> commands_;  // The count of OOM kills when each began.
  uint64_t counted_oom_kills_ = 0;
  pb::Event notice_;
};

}  // namespace

sandbox_actor spawn_sandbox(services& host, const supervised_actor& session, std::string id,
                            uint64_t memory_limit, os::unique_fd channel) {
  return spawn_actor<sandbox>(session.home_system(), host, session.address(), std::move(id),
                              memory_limit, std::make_shared<os::unique_fd>(std::move(channel)));
}

}  // namespace space
