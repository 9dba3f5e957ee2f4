// An event feed passes one tenant's lifecycle events to one subscriber.
#include "actors/local_interfaces.hpp"
#include "actors/send_window.hpp"

namespace space {
namespace {

class event_feed : public actor_state {
 public:
  using interface = event_feed_actor;

  event_feed(interface::pointer self, services& shared, const caf::actor_addr& node,
             std::string tenant, stream_end client)
      : actor_state(self, shared, "event-feed"),
        tenant_(std::move(tenant)),
        client_(*this, std::move(client)) {
    follow(node);
    pb::Event event;
    event.mutable_started();
    send(event);
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(),
            [this](const frame& arrived) { client_.on_frame(arrived); },
            [this](const pb::Lifecycle& news) {
              pb::Event event;
              *event.mutable_lifecycle() = news;
              send(event);
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(tenant_);
    status.set_state("listening");
  }

  /// Nothing waits for a subscriber, and none misses an event unawares.
  void send(const pb::Event& event) {
    if (client_.is_full()) return quit({code::LIMIT, "the events were not read fast enough"});
    client_.send(event);
  }

  std::string tenant_;
  send_window client_;
};

}  // namespace

event_feed_actor spawn_event_feed(services& host, const local_node& node, std::string tenant,
                                  stream_end client) {
  return spawn_actor<event_feed>(node.home_system(), host, node.address(), std::move(tenant),
                                 std::move(client));
}

}  // namespace space
