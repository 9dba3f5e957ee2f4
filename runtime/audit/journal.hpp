#pragma once

#include "messages/audit.pb.h"
#include "runtime/node/event_loop.hpp"
#include "runtime/node/metrics.hpp"
#include "runtime/secrets/sealer.hpp"

namespace space::audit {

/// A stretch of one log.
struct page {
  std::string records;         // As ReadAudit's output.
  uint64_t last_sequence = 0;  // What to read after next.
  uint64_t end_sequence = 0;   // Of the whole log, for now.
  bool has_ended = false;      // The session has been removed.
};

/// The audit logs of all sessions. Any thread may call.
class journal {
 public:
  static result<std::unique_ptr<journal>> open(const std::string& folder,
                                               const secrets::sealer& sealer,
                                               const config& settings);
  ~journal();
  journal(const journal&) = delete;
  journal& operator=(const journal&) = delete;

  /// Its threads run from the one to the other. `finish` may be called twice.
  void start(metrics& shown);
  void finish();

  /// Stamps the record with the time and queues it. Does not block. False if too many of that
  /// session's or tenant's wait to be written: the record is then lost, and leaves a gap.
  bool add(const std::string& tenant, const std::string& session, pb::AuditRecord record);

  /// False while records cannot be kept: the writer is far behind, or the disk is full.
  bool has_room() const;

  /// Calls `on_growth`, on any thread, whenever that log has grown, while the result lives.
  std::shared_ptr<void> watch(const std::string& session, callback on_growth);

  /// For the calls below, which block.
  workers& readers();

  /// Waits until `read` has all that was added to that log so far, or fails if that cannot be
  /// written. `find` and `verify` wait by themselves.
  result<> settle(const std::string& tenant, const std::string& session);

  /// The id of the tenant's session with that id, or else of its latest with that name.
  result<std::string> find(const std::string& tenant, std::string_view id_or_name);

  result<page> read(const std::string& tenant, const std::string& session, uint64_t after_sequence);

  /// An empty `session` is all of the tenant's, and an empty `tenant` every tenant.
  result<pb::AuditReport> verify(const std::string& tenant, const std::string& session);

 private:
  struct state;
  explicit journal(std::unique_ptr<state> opened);

  std::unique_ptr<state> state_;
};

}  // namespace space::audit
