#pragma once

#include "actors/local_interfaces.hpp"
#include "actors/support/job_list.hpp"
#include "runtime/node/session_directory.hpp"

namespace space {

/// The part of the node actor that serves audit logs, and supervises their feeds.
class node_audit {
 public:
  node_audit(actor_state& owner, local_node::pointer self, const session_directory& directory)
      : owner_(owner), self_(self), directory_(directory) {}

  task<stream_end> read(std::string tenant, pb::ReadAudit request, stream_end client);
  task<pb::AuditReport> verify(std::string tenant, pb::VerifyAudit request);

  void list_feeds(std::vector<supervised_actor>& into) const { feeds_.list(into); }

 private:
  task<std::string> find_log(std::string tenant, std::string id_or_name);

  actor_state& owner_;
  local_node::pointer self_;
  const session_directory& directory_;
  job_list<relay_actor> feeds_{owner_, "audit readers", 512};
  turnstile verifying_{owner_};
};

/// `request` names the session by its id.
relay_actor spawn_audit_feed(services& host, const local_node& node, std::string tenant,
                             pb::ReadAudit request, stream_end client);

}  // namespace space
