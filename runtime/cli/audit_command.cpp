#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

#include "runtime/cli/audit_text.hpp"
#include "runtime/cli/listing.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"
#include "runtime/client/message_reader.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr int faults_status = 1;

/// Leaves `request` ready to go on from the last record that was printed.
exit_status print_records(client& node, pb::ReadAudit& request, bool as_json) {
  command reading = SPACE_TRY(node.read_audit(request));
  reading.on_notice(say);
  message_reader<pb::AuditRecord> reader;
  result<> waited;
  // Watching stdout ends `audit -f | head -1` at once, rather than at the next record.
  for (pollfd output{.fd = STDOUT_FILENO}; output.revents == 0;) {
    while (const auto chunk = reading.take_output()) {
      std::string lines;
      for (const pb::AuditRecord& record : SPACE_TRY(reader.feed(chunk->data.view()))) {
        lines += as_json ? json_line(record) : text_line(record);
        request.set_after_sequence(record.sequence());
      }
      if (const int status = SPACE_TRY(print(lines)); status != 0) return status;
    }
    if (reading.reply()) return reader.finish().map([] { return 0; });
    SPACE_TRY(waited);  // Only now: records may have come just before an error.
    waited = reading.wait({&output, 1});
  }
  return signal_status(SIGPIPE);
}

exit_status print_log(client& node, pb::ReadAudit request, bool as_json) {
  constexpr int max_fruitless_attempts = 5;
  for (int fruitless = 0;;) {
    const uint64_t before = request.after_sequence();
    const auto began = std::chrono::steady_clock::now();
    exit_status status = print_records(node, request, as_json);
    if (status || status.error().code != code::INTERRUPTED) return status;
    const bool has_worked = request.after_sequence() > before ||
                            std::chrono::steady_clock::now() - began > std::chrono::seconds(1);
    fruitless = has_worked ? 0 : fruitless + 1;
    if (fruitless == max_fruitless_attempts) return status;
    SPACE_TRY(node.templates());  // Any list waits for a node that is restarting.
  }
}

exit_status verify_logs(client& node, const std::string& session, bool as_json) {
  const pb::AuditReport report = SPACE_TRY(node.verify_audit(session));
  const int status = SPACE_TRY(print(as_json ? json_line(report) : text_lines(report)));
  return report.faults().empty() ? status : faults_status;
}

}  // namespace

exit_status audit_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID | verify [ID]",
                    "space audit dev    # Also once the session is gone\n"
                    "space audit -f --json dev | jq 'select(.verdict == \"denied\")'\n"
                    "space audit verify    # Checks the hash chains; the status is 1 on a fault");
  std::string first;
  std::vector<std::string> more;
  bool follow = false;
  line.argument("ID", first, "A session's id or name");
  line.more_arguments(more);
  line.flag("-f,--follow", follow, "Go on until the session is removed");
  listing output(line);
  SPACE_TRY(line.parse());
  const bool verifies = lower_case(trim(first)) == "verify";
  if (more.size() > (verifies ? 1 : 0)) {
    return line.misuse("unexpected argument " + in_quotes(more.back()));
  }
  if (verifies && follow) return line.misuse("verify does not take --follow");
  if (!verifies) more = {first};
  pb::ReadAudit request;
  if (!more.empty()) request.set_session(SPACE_TRY(parse_session_id(more.front())));
  request.set_follow(follow);

  client node = SPACE_TRY(client::connect());
  if (verifies) return verify_logs(node, request.session(), output.as_json());
  return print_log(node, request, output.as_json());
}

}  // namespace space::cli
