// The C++ client library. Calls block; use one client per thread.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "messages/result.hpp"
#include "runtime/client/address.hpp"
#include "runtime/client/command.hpp"

namespace space {

class connection;

class client {
 public:
  /// $SPACE_ADDR, or the socket of a spaced with the default state folder.
  static std::string default_address();

  /// `address` is "unix:PATH" or "tls://HOST:PORT". Only the second needs `login`. For a
  /// cluster it may be a list of them, with commas.
  static result<client> connect(const std::string& address = default_address(),
                                credentials login = credentials::from_environment());

  /// For several commands at once: sends what is queued, then waits until the node says
  /// something, one of `others` is ready or the time is up. `advance` each command afterwards.
  void wait(std::span<pollfd> others, int timeout_ms);

  result<pb::Session> create(const pb::CreateSession& request);
  result<pb::SessionList> list(const pb::ListSessions& request = {});
  result<pb::Session> inspect(const std::string& session);
  result<> remove(const std::string& session);

  /// With `ttl_ms`, for that long from now.
  result<> keep(const std::string& session, uint64_t ttl_ms = 0);

  result<pb::Session> change_state(const pb::ChangeState& request);
  result<pb::Snapshot> snapshot(const pb::TakeSnapshot& request);

  /// Returns the snapshot of what it replaced.
  result<pb::Snapshot> rollback(const pb::Rollback& request);
  result<pb::SessionList> branch(const pb::Branch& request);
  result<pb::SnapshotList> snapshots(const std::string& session = "");
  result<> remove_snapshot(const std::string& snapshot);

  /// Read the output of the command that this returns. Its reply then holds `snapshot`.
  result<command> read_snapshot(const pb::ReadSnapshot& request);

  /// Returns once the node has the subscription. `handler` is called within the command's `wait`.
  result<command> subscribe(std::function<void(const pb::Lifecycle&)> handler);

  /// Starts a command, and returns without waiting for the node.
  result<command> exec(const std::string& session, pb::Exec request);
  result<command> attach(const std::string& session, const pb::Attach& request);

  /// Starts a background process. One that could not start has its `exit` set, with the reason.
  result<pb::Process> start(const std::string& session, pb::Exec request);
  result<pb::ProcessList> processes(const std::string& session);
  result<> kill(const std::string& session, const pb::Kill& request);

  /// Write the layers to the command that this returns, and end its input. Its reply then holds
  /// `template_info`.
  result<command> import_template(const pb::ImportTemplate& request);
  result<pb::TemplateList> templates();
  result<> remove_template(const std::string& name);

  result<pb::Session> change_network(const pb::ChangeNetwork& request);

  result<pb::Secret> set_secret(const pb::SetSecret& request);
  result<pb::SecretList> secrets();
  result<> remove_secret(const std::string& name);
  result<pb::Login> begin_login(const pb::BeginLogin& request);
  result<pb::Login> finish_login(const pb::FinishLogin& request);

  /// Give the output of the command that this returns to a `message_reader<pb::AuditRecord>`.
  result<command> read_audit(const pb::ReadAudit& request);
  result<pb::AuditReport> verify_audit(const std::string& session = "");

  result<pb::ApiKey> create_key(const pb::CreateKey& request);
  result<pb::ApiKeyList> keys();
  result<> remove_key(const std::string& key);

  result<pb::Diagnosis> diagnose();
  result<pb::AdminAccess> admin_access();

 private:
  explicit client(std::shared_ptr<connection> link) : connection_(std::move(link)) {}

  result<pb::Reply> call(pb::Request request);

  std::shared_ptr<connection> connection_;
};

}  // namespace space
