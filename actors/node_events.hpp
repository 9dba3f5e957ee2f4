#pragma once

#include "actors/local_interfaces.hpp"
#include "actors/support/job_list.hpp"

namespace space {

/// The part of the node actor that supervises event feeds.
class node_events {
 public:
  node_events(actor_state& owner, local_node::pointer self) : owner_(owner), self_(self) {}

  result<stream_end> subscribe(const std::string& tenant, const stream_end& client) {
    SPACE_TRY(feeds_.check_room(tenant));
    const event_feed_actor feed = spawn_event_feed(owner_.host, self_, tenant, client);
    feeds_.add(tenant, feed);
    return stream_end{feed, 1};
  }

  void publish(const std::string& tenant, pb::Lifecycle::Kind kind, const std::string& session,
               const std::string& snapshot = "", const std::string& why = "") {
    pb::Lifecycle event;
    event.set_kind(kind);
    event.set_unix_ms(unix_ms_now());
    event.set_session(session);
    event.set_snapshot(snapshot);
    event.set_detail(why);
    for (auto [feed, end] = feeds_.of_tenant(tenant); feed != end; ++feed)
      owner_.tell(feed->second, event);
  }

  void list_feeds(std::vector<supervised_actor>& into) const { feeds_.list(into); }

 private:
  actor_state& owner_;
  local_node::pointer self_;
  job_list<event_feed_actor> feeds_{owner_, "subscriptions", 512};
};

}  // namespace space
