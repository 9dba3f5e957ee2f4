#pragma once

#include "messages/audit.pb.h"
#include "runtime/audit/log_file.hpp"

namespace space::audit {

/// Records that wait to be written. A session or a tenant can fill only its share.
class backlog {
 public:
  static constexpr size_t session_bytes = 12 * mebibyte;
  static constexpr size_t tenant_bytes = 2 * session_bytes;
  static constexpr size_t node_bytes = 3 * tenant_bytes;
  static constexpr size_t max_logs = 50'000;

  /// `encoded` is `record`. False if it was only counted as lost.
  bool add(log_id id, const pb::AuditRecord& record, std::string encoded);

  bool is_nearly_full() const { return bytes_ > node_bytes - session_bytes; }
  const batch& additions() const { return additions_; }

 private:
  batch additions_;
  std::map<std::string, size_t> bytes_by_tenant_;
  size_t bytes_ = 0;
};

}  // namespace space::audit
