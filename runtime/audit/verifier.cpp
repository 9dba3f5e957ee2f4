#include "runtime/audit/verifier.hpp"

#include "runtime/os/text.hpp"

namespace space::audit {
namespace {

class verifier {
 public:
  verifier(log_file& file, const std::atomic<bool>& cancelled)
      : file_(file), cancelled_(cancelled) {}

  result<std::vector<std::string>> check_roster() {
    log_file::roll roll = SPACE_TRY(file_.call_roll());
    if (!roll.is_complete) fault("the list of tenants was changed: all of one's logs may be gone");
    return std::move(roll.tenants);
  }

  result<> check_tenant(const std::string& tenant) {
    file_.begin_census(tenant);
    log_file::census_step step;
    do {
      step = SPACE_TRY(file_.continue_census());
      for (const std::string& session : step.sessions) SPACE_TRY(check_log({tenant, session}));
    } while (!step.sessions.empty());

    const pb::AuditAccount& stated = step.stated;
    report.set_dropped_records(report.dropped_records() + stated.dropped_records());
    const std::string subject = concat("tenant ", in_quotes(tenant), ": ");
    if (stated.logs() != step.counted.logs()) {
      fault(subject, "there should be ", stated.logs(), " logs, but there are ",
            step.counted.logs());
    } else if (stated.checksum() != step.counted.checksum()) {
      fault(subject, "a log was replaced, or put back to an earlier state");
    } else if (stated.tampered()) {
      fault(subject, "the account of its logs, or one of them, was found changed");
    }
    return {};
  }

  result<> check_log(const log_id& id) {
    const std::string problem = SPACE_TRY(follow_chain(id));
    const std::string subject = concat("session ", printable(id.second), ": ");
    if (!problem.empty()) {
      fault(subject, problem);
    } else if (!SPACE_TRY(file_.matches_head(id))) {
      fault(subject, "its rows are not those that its head tells of");
    }
    return {};
  }

  pb::AuditReport report;

 private:
  /// Says what is wrong, if anything. It stops where the log ended when it began.
  result<std::string> follow_chain(const log_id& id) {
    pb::AuditLink link;
    for (std::optional<pb::AuditLink> goal; !goal || link.sequence() < goal->sequence();) {
      if (cancelled_) return fail(code::INTERRUPTED, "spaced is stopping");
      const slice part = SPACE_TRY(file_.slice_after(id, link.sequence()));
      if (!part.head) return "";  // It has just given way.
      const pb::AuditHead& head = *part.head;
      if (!goal) {
        goal = head.last();
        report.set_sessions(report.sessions() + 1);
        report.set_dropped_records(report.dropped_records() + dropped_from(head) +
                                   head.lost_records());
      }
      if (head.tampered()) return "its head was changed, or its records were found changed";
      if (is_at_gap(part.gap, link.sequence())) {
        if (!is_at_gap(head, link.sequence()))
          report.set_dropped_records(report.dropped_records() + dropped_from(part.gap));
        link = part.gap.dropped();
      } else if (part.blocks.empty()) {
        return concat("record ", link.sequence() + 1, " of ", goal->sequence(), " is missing");
      }
      for (const pb::AuditBlock& block : part.blocks) {
        if (!follow_block(block, link, {&head.early(), &part.gap.early(), &*goal}))
          return concat("a record up to number ", link.sequence(), " was changed or moved");
      }
    }
    return "";
  }

  bool follow_block(const pb::AuditBlock& block, pb::AuditLink& link,
                    std::initializer_list<const pb::AuditLink*> signed_links) {
    if (!same(block.previous(), link)) return false;
    for (const std::string& record : block.records()) {
      step_over(link, record);
      for (const pb::AuditLink* known : signed_links) {
        if (link.sequence() == known->sequence() && !same(link, *known)) return false;
      }
    }
    report.set_records(report.records() + block.records_size());
    return true;
  }

  template <class... Parts>
  void fault(const Parts&... parts) {
    constexpr int max_faults = 100;
    if (report.faults_size() < max_faults) report.add_faults(concat(parts...));
    if (report.faults_size() == max_faults) report.add_faults("any further faults are left out");
  }

  log_file& file_;
  const std::atomic<bool>& cancelled_;
};

}  // namespace

result<pb::AuditReport> verify_logs(log_file& file, const log_id& scope,
                                    const std::atomic<bool>& cancelled) {
  verifier work(file, cancelled);
  const auto& [tenant, session] = scope;
  if (session.empty()) {
    for (const std::string& each : SPACE_TRY(work.check_roster())) {
      if (tenant.empty() || each == tenant) SPACE_TRY(work.check_tenant(each));
    }
  } else {
    SPACE_TRY(work.check_log(scope));
  }
  return std::move(work.report);
}

}  // namespace space::audit
