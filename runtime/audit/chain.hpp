// The cryptography of audit logs.
#pragma once

#include <optional>
#include <string>

#include "messages/audit_file.pb.h"

namespace space::audit {

constexpr size_t hash_bytes = 32;

/// Moves `link` on to the next record.
void step_over(pb::AuditLink& link, std::string_view record);

inline bool same(const pb::AuditLink& one, const pb::AuditLink& other) {
  return one.sequence() == other.sequence() && one.hash() == other.hash();
}

/// A row is a message and then its MAC, which also covers the message's type.
class signer {
 public:
  explicit signer(std::string key) : key_(std::move(key)) {}

  std::string sign(const google::protobuf::MessageLite& message) const;

  /// Reads what it can of a row, and says whether that is as it was signed.
  bool open(std::string_view row, google::protobuf::MessageLite& into) const;

  /// What a row adds to a checksum.
  static uint64_t mark_of(std::string_view row);

 private:
  std::string mac(const std::string& type, std::string_view body) const;

  std::string key_;
};

}  // namespace space::audit
