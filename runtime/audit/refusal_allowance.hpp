#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "messages/audit.pb.h"

namespace space::audit {

/// Any sandbox can be denied without end, which would push out of its log what it was allowed. So
/// the records of denials and failures have an allowance, and only what a client does renews it.
class refusal_allowance {
 public:
  explicit refusal_allowance(uint64_t log_bytes) : whole_(log_bytes / 8) {}

  struct ruling {
    bool is_kept = true;
    uint64_t gap = 0;  // So many that were left out are to be reported before this record.
  };

  ruling judge(const std::string& session, const pb::AuditRecord& record, size_t size) {
    const pb::Traffic::Verdict verdict = record.traffic().verdict();
    if (verdict == pb::Traffic::DENIED || verdict == pb::Traffic::FAILED) {
      if (accounts_.size() >= max_accounts) accounts_.clear();
      return charge(accounts_[session], size + row_bytes);
    }
    const auto found = accounts_.find(session);
    if (record.has_traffic() || found == accounts_.end()) return {};
    account& own = found->second;
    const ruling given{.gap = std::exchange(own.unreported, 0)};
    if (record.has_command() || record.has_network()) {
      own.spent -= std::min(own.spent, whole_ / renewals);
      own.left_out = 0;
    }
    const pb::Lifecycle::Kind kind = record.lifecycle().kind();
    if (own.spent == 0 || kind == pb::Lifecycle::REMOVED) accounts_.erase(found);
    return given;
  }

 private:
  static constexpr uint64_t row_bytes = 160;  // What a record that is written alone takes more.
  static constexpr uint64_t renewals = 1024;
  static constexpr size_t max_accounts = 100'000;  // Not every session's end is seen here.

  struct account {
    uint64_t spent = 0;
    uint64_t left_out = 0;
    uint64_t unreported = 0;
  };

  ruling charge(account& own, uint64_t cost) const {
    if (own.spent < whole_) {
      own.spent += cost;
      return {};
    }
    ++own.unreported;
    // Each time that their number has doubled, so that a flood shows while it lasts.
    return {false, std::has_single_bit(++own.left_out) ? std::exchange(own.unreported, 0) : 0};
  }

  uint64_t whole_;
  std::map<std::string, account> accounts_;
};

}  // namespace space::audit
