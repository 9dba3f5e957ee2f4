#include "runtime/e2b/node_link.hpp"

#include "runtime/client/connection.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

pb::Request session_call(const std::string& session, pb::GuestRequest request) {
  pb::Request outer;
  outer.mutable_session_call()->set_session(session);
  *outer.mutable_session_call()->mutable_request() = std::move(request);
  return outer;
}

}  // namespace

node_link::node_link(remote::gateway& node, const pb::ApiKey& key, const peer& client)
    : tenant_(key.tenant()),
      may_share_kernel_(key.may_share_kernel()),
      client_(client),
      connection_(std::make_shared<connection>(std::vector{node_address()}, credentials())) {
  connection_->make_socket = [&node, tenant = tenant_,
                              may_share_kernel = may_share_kernel_]() -> result<os::unique_fd> {
    os::socket_pair ends = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
    node.add_arrival({tenant, may_share_kernel, std::move(ends.theirs)});
    return std::move(ends.ours);
  };
}

result<pb::Reply> node_link::call(pb::Request request) {
  command pending = SPACE_TRY(command::open(connection_, std::move(request)));
  while (!pending.reply()) SPACE_TRY(wait({&pending}, 0));
  return *pending.reply();
}

result<pb::Reply> node_link::call(const std::string& session, pb::GuestRequest request) {
  return call(session_call(session, std::move(request)));
}

result<command> node_link::open(const std::string& session, pb::GuestRequest request) {
  return command::open(connection_, session_call(session, std::move(request)));
}

result<command> node_link::exec(const std::string& session, pb::Exec request) {
  request.set_token(random_hex(24));
  pb::GuestRequest outer;
  *outer.mutable_exec() = std::move(request);
  return open(session, std::move(outer));
}

result<> node_link::wait(std::initializer_list<command*> running, short events, int timeout_ms) {
  for (const command* each : running) {
    const int pause_ms = each->reconnect_pause_ms();
    if (pause_ms >= 0 && (timeout_ms < 0 || pause_ms < timeout_ms)) timeout_ms = pause_ms;
  }
  SPACE_TRY(client_.wait(events, timeout_ms, [this](std::span<pollfd> others, int longest_ms) {
    connection_->wait(others, longest_ms);
  }));
  for (command* each : running) SPACE_TRY(each->advance());
  return {};
}

}  // namespace space::e2b
