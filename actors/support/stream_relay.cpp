#include "actors/support/stream_relay.hpp"

#include <sys/socket.h>

namespace space {

stream_relay::stream_relay(actor_state& owner, os::unique_fd socket, multiplexer::role side,
                           handlers events)
    : owner_(owner),
      events_(std::move(events)),
      link_(std::move(socket), side),
      socket_(owner.host.loop, link_.fd()),
      on_readable_(owner.inside([this] { receive(); })),
      on_writable_(owner.inside([this] { flush(); })),
      flush_is_due_(true) {
  side == multiplexer::role::acceptor ? link_.allow_large_replies() : link_.expect_sockets();
  on_writable_();
}

void stream_relay::receive() {
  constexpr int frames_per_turn = 32;  // So that a busy socket cannot starve the others.
  for (int count = 0; count < frames_per_turn; ++count) {
    auto next = link_.receive();
    if (!next) return events_.on_broken(next.error());
    if (link_.is_flooded()) return events_.on_broken({code::LIMIT, "the peer does not read"});
    if (!*next) return socket_.when_readable(on_readable_);
    if ((*next)->kind == frame_kind::open) routes_[(*next)->stream];
    events_.on_arrival(**next);
    if ((*next)->kind != frame_kind::open) forward(std::move(**next));
  }
  // By way of the loop: our own mailbox would come before every other actor.
  owner_.host.loop.post(on_readable_);
}

void stream_relay::forward(frame arrived) {
  const uint32_t stream = arrived.stream;
  const auto found = routes_.find(stream);
  if (found == routes_.end()) return;
  const bool closes = arrived.kind == frame_kind::close;
  if (const stream_end& other = found->second.other; other.peer) {
    arrived.stream = other.stream;
    owner_.tell(other.peer, std::move(arrived));
    if (closes) forget(stream);
  } else {
    found->second.waiting.push_back(std::move(arrived));
  }
}

result<uint32_t> stream_relay::open(const google::protobuf::MessageLite& request,
                                    const stream_end& other) {
  if (link_.is_flooded()) return fail(code::LIMIT, "the sandbox is not reading its requests");
  const uint32_t stream = SPACE_TRY(link_.open(request));
  routes_[stream];
  join(stream, other);
  if (!flush_is_due_) flush();
  return stream;
}

result<uint32_t> stream_relay::open_for_owner(const google::protobuf::MessageLite& request) {
  flush_soon();
  return link_.open(request);
}

void stream_relay::consumed(const frame& arrived) {
  link_.consumed(arrived.stream, arrived.cost());
  if (link_.wants_to_write()) flush_soon();
}

void stream_relay::join(uint32_t stream, const stream_end& other) {
  const auto found = routes_.find(stream);
  if (found == routes_.end())
    return owner_.tell(other.peer, close_frame(other.stream, done_reply()));
  found->second.other = other;
  const caf::actor_addr peer = other.peer.address();
  owner_.watch(peer, [this, peer](const caf::error& reason) { on_peer_exit(peer, reason); });
  for (frame& arrived : std::exchange(found->second.waiting, {})) forward(std::move(arrived));
}

void stream_relay::on_peer_exit(const caf::actor_addr& peer, const caf::error& reason) {
  std::vector<uint32_t> orphaned;
  for (const auto& [stream, to] : routes_) {
    if (to.other.peer && to.other.peer.address() == peer) orphaned.push_back(stream);
  }
  const pb::Reply reply = reason ? to_reply(from_caf(reason)) : done_reply();
  for (const uint32_t stream : orphaned) send(close_frame(stream, reply));
}

void stream_relay::send(frame outgoing) {
  const uint32_t stream = outgoing.stream;
  const bool closes = outgoing.kind == frame_kind::close;
  link_.send(std::move(outgoing));
  if (closes) forget(stream);
  flush_soon();
}

// After the rest of the mailbox, so that frames which came together leave together.
void stream_relay::flush_soon() {
  if (!std::exchange(flush_is_due_, true)) on_writable_();
}

void stream_relay::forget(uint32_t stream) {
  if (routes_.erase(stream) > 0) events_.on_closed(stream);
}

void stream_relay::flush() {
  link_.flush();
  flush_is_due_ = link_.wants_to_write();
  if (flush_is_due_) socket_.when_writable(on_writable_);
}

void stream_relay::broadcast(const pb::Event& event) {
  for (const auto& [stream, to] : routes_)
    owner_.tell(to.other.peer, event_frame(to.other.stream, event));
}

void stream_relay::hang_up() const { ::shutdown(link_.fd(), SHUT_RDWR); }

void stream_relay::refuse(const error& cause) {
  link_.refuse(cause);
  link_.flush();
}

}  // namespace space
