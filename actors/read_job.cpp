// A read job streams a snapshot's files, or its differences from another, to a client.
#include "actors/local_interfaces.hpp"
#include "runtime/os/socket.hpp"

namespace space {
namespace {

class read_job : public actor_state {
 public:
  using interface = relay_actor;

  read_job(interface::pointer self, services& shared, const caf::actor_addr& node,
           std::vector<pinned_snapshot> sides, pb::ReadFiles request, stream_end client)
      : actor_state(self, shared, "read-job"),
        sides_(std::move(sides)),
        request_(std::move(request)),
        client_(std::move(client)) {
    follow(node);
    follow(client_.peer.address());
    detach(run());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(), [this](const frame& arrived) {
              if (arrived.kind == frame_kind::close) quit();
              if (arrived.kind != frame_kind::credit) return;
              in_flight_ -= std::min<size_t>(credit_in(arrived), in_flight_);
              if (awaits_credit_) std::exchange(awaits_credit_, nullptr).resume();
            }};
  }

 private:
  const pb::Snapshot& snapshot() const { return sides_.front().record.info(); }

  void describe(pb::ActorStatus& status) const override {
    status.set_name(snapshot().id());
    status.set_state(concat(format_size(sent_bytes_), " sent"));
  }

  task<> run() {
    const result<> outcome = co_await read();
    pb::Reply reply;
    *reply.mutable_snapshot() = snapshot();
    tell(client_.peer, close_frame(client_.stream, outcome ? reply : to_reply(outcome.error())));
    quit();
    co_return {};
  }

  task<> read() {
    SPACE_CO_TRY(sockets, os::make_socket_pair(SOCK_STREAM));
    // It holds the pins too: the launcher goes on for a moment if we are killed.
    auto produce = [&host = host, id = snapshot().id(), request = request_, sides = sides_,
                    output = std::make_shared<os::unique_fd>(std::move(sockets.theirs))] {
      auto done = host.sandboxes.read(id, request, output->get());
      ::shutdown(output->get(), SHUT_WR);
      return done;
    };
    auto producing = begin(run_on(host.reads, produce));
    SPACE_CO_CHECK(co_await relay(sockets.ours.get()));
    co_return co_await producing;
  }

  task<> relay(int source) {
    event_loop::watcher watcher(host.loop, source);
    auto readable = [&](std::coroutine_handle<> self) { watcher.when_readable(inside(self)); };
    auto credited = [this](std::coroutine_handle<> self) { awaits_credit_ = self; };
    bytes room;
    for (;;) {
      while (in_flight_ >= stream_window) co_await suspend(credited);
      co_await suspend(readable);
      if (room.empty()) room = bytes::allocate(max_data_bytes);
      const ssize_t count = ::recv(source, room.data(), room.size(), MSG_DONTWAIT);
      if (count == 0) co_return {};
      if (count < 0 && errno == EAGAIN) continue;
      if (count < 0) co_return os::fail_errno("read the snapshot");
      frame piece = data_frame(client_.stream, channel::output, room.first(count));
      room = room.after(count);
      in_flight_ += piece.cost();
      sent_bytes_ += count;
      tell(client_.peer, std::move(piece));
    }
  }

  std::vector<pinned_snapshot> sides_;
  pb::ReadFiles request_;
  stream_end client_;
  size_t in_flight_ = 0;
  uint64_t sent_bytes_ = 0;
  std::coroutine_handle<> awaits_credit_;
};

}  // namespace

relay_actor spawn_read_job(services& host, const local_node& node,
                           std::vector<pinned_snapshot> sides, pb::ReadFiles request,
                           stream_end client) {
  return spawn_actor<read_job>(node.home_system(), host, node.address(), std::move(sides),
                               std::move(request), std::move(client));
}

}  // namespace space
