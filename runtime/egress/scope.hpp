#pragma once

#include <mutex>

#include "messages/audit.pb.h"
#include "runtime/egress/denial_list.hpp"
#include "runtime/egress/engine.hpp"
#include "runtime/egress/policy.hpp"

namespace space::egress {

class shard;

/// One session's network: what it may reach now, and the record of what it did. Any thread may
/// call. It costs nothing until the sandbox first connects.
class scope {
 public:
  scope(engine& on, const pb::SessionRecord& record);
  ~scope();
  scope(const scope&) = delete;
  scope& operator=(const scope&) = delete;

  /// No request is decided by the old permissions after these, and connections that the new ones
  /// do not allow end within moments.
  void change(const pb::Network& network);
  void on_secrets_changed();

  /// Rises with each of those.
  uint64_t version() const { return version_; }

  std::shared_ptr<const passage> passage_to(const destination& target);

  /// Its part on one of the engine's threads.
  std::shared_ptr<shard> next_shard();

  /// False if the audit log could not take it.
  bool record(pb::Traffic traffic);
  void record_command(pb::AuditCommand command);

  /// Records it, and explains it to the commands that are running.
  void deny(pb::Traffic traffic, const refusal& why);

  /// Denials are collected for each command from the one call to the other.
  uint64_t begin_command();
  denial_list end_command(uint64_t command);
  void explain(const destination& target, const refusal& why, bool is_guess = false);
  void withdraw_guess(const destination& target);

  engine& node;
  const std::string tenant;
  const std::string session_id;

 private:
  // Under the mutex.
  void reconsider();
  void refresh_permissions();

  const uint64_t epoch_;
  std::atomic<uint64_t> version_ = 0;
  std::mutex mutex_;
  pb::Session session_;
  std::shared_ptr<const permissions> permissions_;
  std::map<destination, std::shared_ptr<const passage>> passages_;
  std::vector<std::shared_ptr<shard>> shards_;
  std::map<uint64_t, denial_list> commands_;
  uint64_t last_command_ = 0;
};

pb::Traffic traffic_to(const passage& way, pb::Traffic::Verdict verdict, const char* scheme);

}  // namespace space::egress
