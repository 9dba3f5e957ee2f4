#include "runtime/cli/audit_text.hpp"

#include "runtime/cli/describe.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

struct entry {
  std::string what;
  std::string details;

  void add(std::string_view text) {
    if (!text.empty()) details += concat(details.empty() ? "" : "  ", text);
  }

  void add(std::string_view name, const std::string& value) {
    if (!value.empty()) add(concat(name, '=', shell_words({value})));
  }
};

std::string counted(uint64_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

entry entry_of(const pb::Lifecycle& event) {
  entry line{lower_case(pb::Lifecycle::Kind_Name(event.kind()))};
  line.add(event.snapshot());
  line.add(event.detail());
  return line;
}

entry entry_of(const pb::AuditCommand& command) {
  const pb::Transfer& transfer = command.transfer();
  const auto& words = command.has_transfer() ? transfer.arguments() : command.argv();
  entry line{command.has_transfer() ? lower_case(pb::Transfer::Direction_Name(transfer.direction()))
                                    : "command"};
  if (command.has_exit()) {
    line = {"ended", outcome_of(command.exit()) + (command.has_transfer() ? "  " + line.what : "")};
  }
  line.add(shell_words({words.begin(), words.end()}));
  return line;
}

entry entry_of(const pb::Traffic& traffic) {
  entry line{lower_case(pb::Traffic::Verdict_Name(traffic.verdict()))};
  const std::string& scheme = traffic.scheme();
  const bool is_usual_port =
      traffic.port() == (scheme == "https" ? 443 : 80) && scheme.starts_with("http");
  std::vector<std::string> request{
      traffic.method(), concat(scheme, scheme.empty() ? "" : "://", traffic.host(),
                               is_usual_port ? "" : concat(':', traffic.port()), traffic.path())};
  std::erase(request, "");
  line.add(shell_words(request));
  line.add(traffic.verdict() == pb::Traffic::DENIED ? "needs" : "rule", traffic.rule());
  line.add("from", traffic.source());
  line.add("secrets", joined(traffic.secrets(), ","));
  line.add("purpose", traffic.purpose());
  line.add("address", traffic.address());
  if (traffic.verdict() == pb::Traffic::CLOSED) {
    line.add(concat("sent ", format_size(traffic.sent_bytes()), ", received ",
                    format_size(traffic.received_bytes())));
  }
  if (!traffic.reason().empty()) line.add("reason: " + traffic.reason());  // Last, so unquoted.
  return line;
}

entry entry_of(const pb::ChangeNetwork& change) {
  entry line{"network"};
  for (const bool allows : {true, false}) {
    const pb::Network& part = allows ? change.allow() : change.revoke();
    const std::string_view verb = allows ? "allow" : "revoke";
    for (const std::string& rule : part.rules()) line.add(verb, rule);
    for (const std::string& policy : part.policies()) line.add(concat(verb, "-policy"), policy);
    for (const std::string& secret : part.secrets()) line.add(concat(verb, "-secret"), secret);
    line.add("purpose", part.purpose());
  }
  if (line.details.empty()) line.add("nothing is allowed");
  return line;
}

entry entry_of(const pb::AuditGap& gap) {
  return {"gap", concat(counted(gap.records(), "record"), gap.cause() == pb::AuditGap::DROPPED
                                                              ? " gave way to a size limit"
                                                              : " could not be written")};
}

void add_settings(entry& line, const pb::Session& session) {
  line.add("name", session.name());
  line.add("template", session.template_name());
  line.add("backend", session.backend());
  for (const pb::Label& label : session.labels()) {
    line.add("label", concat(label.key(), '=', label.value()));
  }
}

}  // namespace

std::string text_line(const pb::AuditRecord& record) {
  constexpr size_t what_width = 9;
  entry line{"unknown", "a record that needs a newer space"};
  if (record.has_lifecycle()) line = entry_of(record.lifecycle());
  if (record.has_command()) line = entry_of(record.command());
  if (record.has_traffic()) line = entry_of(record.traffic());
  if (record.has_network()) line = entry_of(record.network());
  if (record.has_gap()) line = entry_of(record.gap());
  add_settings(line, record.session());
  if (record.cut_bytes() > 0) line.add(concat('(', format_size(record.cut_bytes()), " cut off)"));
  std::string time = local_time(record.unix_ms());
  if (record.unix_ms() == 0) time.assign(time.size(), '-');
  line.what.resize(std::max(line.what.size(), what_width), ' ');
  return render({{time, line.what, line.details}});
}

std::string text_lines(const pb::AuditReport& report) {
  std::string text;
  for (const std::string& fault : report.faults())
    text += concat("fault: ", printable(fault), '\n');
  text +=
      concat(report.faults().empty() ? "ok" : counted(report.faults_size(), "fault"), ": ",
             counted(report.records(), "record"), " of ", counted(report.sessions(), "session"));
  if (report.dropped_records() > 0) {
    text += concat(", and ", report.dropped_records(), " in gaps");
  }
  return text + '\n';
}

}  // namespace space::cli
