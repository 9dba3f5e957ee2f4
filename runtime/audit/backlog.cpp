#include "runtime/audit/backlog.hpp"

#include "runtime/audit/records.hpp"
#include "runtime/os/text.hpp"

namespace space::audit {

bool backlog::add(log_id id, const pb::AuditRecord& record, std::string encoded) {
  if (additions_.size() >= max_logs && !additions_.contains(id)) id.second.clear();
  const bool has_log = !id.second.empty();
  size_t& of_tenant = bytes_by_tenant_[id.first];
  addition& more = additions_[std::move(id)];
  if (record.has_lifecycle()) {
    const pb::Lifecycle::Kind kind = record.lifecycle().kind();
    if (kind == pb::Lifecycle::CREATED) more.name = lower_case(record.session().name());
    if (kind == pb::Lifecycle::REMOVED) more.ends = true;
    if (more.records.empty()) more.may_follow_end = kind == pb::Lifecycle::SNAPSHOT_REMOVED;
  }
  const size_t cost = encoded.size() + 2 * sizeof(std::string);
  // One gap stands for all that was lost, so nothing may be kept after it.
  if (!has_log || more.lost > 0 || more.bytes + cost > session_bytes ||
      of_tenant + cost > tenant_bytes || bytes_ + cost > node_bytes) {
    ++more.lost;
    return false;
  }
  more.records.push_back({std::move(encoded), can_flood(record)});
  for (size_t* sum : {&more.bytes, &of_tenant, &bytes_}) *sum += cost;
  return true;
}

}  // namespace space::audit
