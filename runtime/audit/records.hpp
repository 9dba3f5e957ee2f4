// Records as bytes. Protobuf messages merge when joined, so no field needs a second encoding.
#pragma once

#include "messages/audit.pb.h"

namespace space::audit {

constexpr size_t max_record_bytes = 16 << 10;

/// Cuts the text of one that is longer than that, and notes in it by how much.
std::string encode(pb::AuditRecord& record);

/// Whether it is of the kinds that a sandbox can cause without end. They give way first.
inline bool can_flood(const pb::AuditRecord& record) {
  return record.has_traffic() || record.has_gap();
}

/// An encoded record that had no sequence, with one.
std::string numbered(uint64_t sequence, std::string_view record);

/// Appends an encoded record as readers get it: its length, its bytes, its hash.
void append_for_reader(std::string& output, std::string_view record, std::string_view hash);

pb::AuditRecord gap_record(pb::AuditGap::Cause cause, uint64_t records, int64_t unix_ms);

}  // namespace space::audit
