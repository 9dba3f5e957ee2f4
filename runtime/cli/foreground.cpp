#include "runtime/cli/foreground.hpp"

#include "runtime/cli/console.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/signal_inbox.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {

result<relay_end> run_in_foreground(client& node, const std::string& session,
                                    const pb::Exec& request, bool lasts, relay_options options) {
  command running = SPACE_TRY(node.exec(session, request));
  options.forward_input = !request.no_input();
  relay_end end = SPACE_TRY(relay(running, options));
  if (end.exit) say_explanation(*end.exit, lasts ? session : "", request.timeout_ms());
  return end;
}

bool failed_to_start(const pb::Exit& exit) {
  return exit.reason() == pb::Exit::NOT_FOUND || exit.reason() == pb::Exit::NOT_EXECUTABLE ||
         exit.reason() == pb::Exit::NOT_STARTED;
}

std::vector<std::string> explain(const pb::Exit& exit, uint64_t timeout_ms) {
  std::vector<std::string> lines;
  if (exit.has_out_of_memory()) {
    lines.push_back(concat("out of memory: a process was killed; the limit is ",
                           format_size(exit.out_of_memory().limit_bytes()), " and the peak was ",
                           format_size(exit.out_of_memory().peak_bytes())));
  }
  if (exit.reason() == pb::Exit::TIMED_OUT) {
    const std::string limit = format_duration(std::chrono::milliseconds(timeout_ms));
    lines.push_back("the command timed out" + (timeout_ms > 0 ? " after " + limit : ""));
  } else if (exit.reason() == pb::Exit::KILLED) {
    lines.emplace_back("the command was killed on request");
  } else if (failed_to_start(exit)) {
    lines.push_back(exit.message().empty() ? "the command could not start" : exit.message());
  }
  return lines;
}

std::vector<std::string> explain_denials(const pb::Exit& exit, const std::string& session) {
  std::vector<std::string> lines;
  for (const pb::Denial& denial : exit.denials()) {
    std::string& line = lines.emplace_back("denied " + denial.destination());
    if (denial.count() > 1) line += concat(" (", denial.count(), " times)");
    line += ": " + denial.reason();
    if (denial.rule().empty()) continue;
    line += "; to allow it: ";
    if (!session.empty()) {
      line += shell_words({"space", "allow", session, denial.rule()}) + " or, for a new session, ";
    }
    line += shell_words({"--allow", denial.rule()});
  }
  if (exit.denials_left_out() > 0) {
    lines.push_back(
        concat("and ", exit.denials_left_out(), " more denied",
               session.empty() ? "" : "; see " + shell_words({"space", "audit", session})));
  }
  return lines;
}

void say_explanation(const pb::Exit& exit, const std::string& session, uint64_t timeout_ms) {
  for (const std::string& line : explain_denials(exit, session)) say(line);
  for (const std::string& line : explain(exit, timeout_ms)) say(line);
}

int final_status(const relay_end& end) {
  if (end.exit && end.exit->signal() == SIGINT && signal_inbox::keyboard_interrupted()) {
    std::raise(SIGINT);
  }
  return end.status;
}

}  // namespace space::cli
