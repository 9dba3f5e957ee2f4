#pragma once

#include "actors/local_interfaces.hpp"
#include "actors/support/job_list.hpp"

namespace space {

namespace pb {
class AuditRecord;
}

/// The part of the node actor that tells subscribers and the audit log what happens to sessions.
class node_events {
 public:
  node_events(actor_state& owner, local_node::pointer self) : owner_(owner), self_(self) {}

  result<stream_end> subscribe(const std::string& tenant, const stream_end& client);

  /// Another node's feed.
  void add_listener(const std::string& tenant, const lifecycle_sink& listener);

  void publish_created(const pb::SessionRecord& created);
  void publish(const std::string& tenant, pb::Lifecycle::Kind kind, const std::string& session,
               const std::string& snapshot = "", const std::string& why = "");

  void list_feeds(std::vector<supervised_actor>& into) const { feeds_.list(into); }

 private:
  void announce(const std::string& tenant, const std::string& session, pb::AuditRecord record);

  actor_state& owner_;
  local_node::pointer self_;
  job_list<event_feed_actor> feeds_{owner_, "subscriptions", 512};
  std::set<std::pair<std::string, lifecycle_sink>> listeners_;  // With their tenants.
};

}  // namespace space
