#pragma once

#include "runtime/client/command.hpp"
#include "runtime/e2b/peer.hpp"
#include "runtime/remote/gateway.hpp"

namespace space::e2b {

/// The client library's way to the node for one tenant, whose waits also watch the HTTP client.
class node_link {
 public:
  node_link(remote::gateway& node, const pb::ApiKey& key, const peer& client);

  bool acts_for(const pb::ApiKey& key) const {
    return key.tenant() == tenant_ && key.may_share_kernel() == may_share_kernel_;
  }

  /// Carries on if the client goes, so that what takes several calls is not left half done.
  result<pb::Reply> call(pb::Request request);
  result<pb::Reply> call(const std::string& session, pb::GuestRequest request);

  result<command> open(const std::string& session, pb::GuestRequest request);
  result<command> exec(const std::string& session, pb::Exec request);

  /// Until there is news, or one of the client's `events`. Give all commands that are open.
  result<> wait(std::initializer_list<command*> running, short events = POLLRDHUP,
                int timeout_ms = -1);

 private:
  std::string tenant_;
  bool may_share_kernel_;
  const peer& client_;
  std::shared_ptr<connection> connection_;
};

}  // namespace space::e2b
