// A read job streams a snapshot's files, or its differences from another, to a client.
#include "actors/local_interfaces.hpp"
#include "actors/send_window.hpp"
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
        client_(*this, std::move(client)) {
    follow(node);
    detach(run());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(),
            [this](const frame& arrived) { client_.on_frame(arrived); }};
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
    client_.close(outcome, reply);
    co_return {};
  }

  task<> read() {
    SPACE_CO_TRY(sockets, os::make_socket_pair(SOCK_STREAM));
    // It holds the pins too: the launcher goes on for a moment if we are killed.
    auto produce = [&source = host.backends.of(sides_.front().record.sandbox()),
                    id = snapshot().id(), request = request_, sides = sides_,
                    output = std::make_shared<os::unique_fd>(std::move(sockets.theirs))] {
      auto done = source.read(id, request, output->get());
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
    bytes room;
    for (;;) {
      co_await client_.await_room();
      co_await suspend(readable);
      if (room.empty()) room = bytes::allocate(max_data_bytes);
      const ssize_t count = ::recv(source, room.data(), room.size(), MSG_DONTWAIT);
      if (count == 0) co_return {};
      if (count < 0 && errno == EAGAIN) continue;
      if (count < 0) co_return os::fail_errno("read the snapshot");
      client_.send(room.first(count));
      room = room.after(count);
      sent_bytes_ += count;
    }
  }

  std::vector<pinned_snapshot> sides_;
  pb::ReadFiles request_;
  send_window client_;
  uint64_t sent_bytes_ = 0;
};

}  // namespace

relay_actor spawn_read_job(services& host, const local_node& node,
                           std::vector<pinned_snapshot> sides, pb::ReadFiles request,
                           stream_end client) {
  return spawn_actor<read_job>(node.home_system(), host, node.address(), std::move(sides),
                               std::move(request), std::move(client));
}

}  // namespace space
