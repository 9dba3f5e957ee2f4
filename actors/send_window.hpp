#pragma once

#include "actors/support/actor_state.hpp"

namespace space {

/// An actor's sending side of one stream, which keeps within the receiver's credit.
class send_window {
 public:
  send_window(actor_state& owner, stream_end receiver)
      : owner_(owner), receiver_(std::move(receiver)) {
    owner_.follow(receiver_.peer.address());
  }

  /// Takes credit. The owner quits when the receiver closes the stream.
  void on_frame(const frame& arrived) {
    if (arrived.kind == frame_kind::close) owner_.quit();
    if (arrived.kind != frame_kind::credit) return;
    in_flight_ -= std::min<size_t>(credit_in(arrived), in_flight_);
    if (waiter_) std::exchange(waiter_, nullptr).resume();
  }

  bool is_full() const { return in_flight_ >= stream_window; }

  task<> await_room() {
    auto wait = [this](std::coroutine_handle<> self) { waiter_ = self; };
    while (is_full()) co_await suspend(wait);
    co_return {};
  }

  void send(const pb::Event& event) { send(event_frame(receiver_.stream, event)); }
  void send(bytes output) {
    send(data_frame(receiver_.stream, channel::output, std::move(output)));
  }

  /// The owner quits.
  void close(const result<>& outcome, const pb::Reply& on_success = done_reply()) {
    send(close_frame(receiver_.stream, outcome ? on_success : to_reply(outcome.error())));
    owner_.quit();
  }

 private:
  void send(frame outgoing) {
    in_flight_ += outgoing.cost();
    owner_.tell(receiver_.peer, std::move(outgoing));
  }

  actor_state& owner_;
  stream_end receiver_;
  size_t in_flight_ = 0;
  std::coroutine_handle<> waiter_;
};

}  // namespace space
