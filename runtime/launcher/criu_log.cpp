#include "runtime/launcher/criu_log.hpp"

#include <array>
#include <optional>

#include "runtime/launcher/process_status.hpp"
#include "runtime/os/text.hpp"

namespace space::launcher {
namespace {

constexpr size_t max_cause_bytes = 300;

// What CRIU says, and what a user can make of it.
constexpr std::array<std::pair<std::string_view, const char*>, 6> translations{{
    {"Can't lookup mount", "it has a file open that has no path, such as a POSIX message queue"},
    {"ctty inheritance", "it has /dev/tty open, as pagers and sudo on a terminal do"},
    {"corked dgram", "it has a UDP datagram half written"},
    {"ghost file", "it has a deleted file open that is too large"},
    {"Can't dump that handle", "it watches a file that has been deleted"},
    {"The socket has data to read", "it has a netlink socket with unread messages"},
}};

/// Lines are like "(00.01) Error (criu/files.c:12): text".
std::vector<std::string_view> errors_in(std::string_view log) {
  std::vector<std::string_view> errors;
  for (const std::string_view line : split(log, "\n")) {
    const size_t text = line.find("): ", line.find("Error ("));
    if (text == std::string_view::npos) continue;
    const std::string_view words = line.substr(text + 3);
    // It goes on after these, on a host that lacks CAP_SYS_RESOURCE or /dev/net/tun.
    if (!words.starts_with("rlimit: ") && !words.starts_with("tun: ")) errors.push_back(words);
  }
  return errors;
}

/// The last word is CRIU's own. Earlier ones may quote a name that the workload chose.
std::optional<pid_t> culprit_in(const std::vector<std::string_view>& errors) {
  for (auto line = errors.rbegin(); line != errors.rend(); ++line) {
    const std::string_view mark = line->starts_with("tty: ") ? "(ctty pid_real " : "(pid: ";
    const size_t start = line->find(mark);
    if (start == std::string_view::npos || (mark == "(pid: " && line->find('/') < start)) continue;
    const std::string_view rest = line->substr(start + mark.size());
    return to_number<pid_t>(rest.substr(0, rest.find_first_of(" )")));
  }
  return std::nullopt;
}

}  // namespace

std::string describe_process(pid_t on_host) {
  const process_status status(on_host);
  return concat("process ", status.pid_in_sandbox(), " (", printable(status.name()), ')');
}

error explain_criu_log(std::string_view log, bool is_dump) {
  const auto errors = errors_in(log);
  const std::string_view first = !errors.empty()                                 ? errors.front()
                                 : log.find("Error (") == std::string_view::npos ? trim(log)
                                                                                 : "";
  std::string cause =
      first.empty() ? "CRIU died" : "CRIU: " + printable(first.substr(0, max_cause_bytes));
  if (log.find("No space left on device") != std::string_view::npos)
    return {code::LIMIT, concat("the disk is full (", cause, ')')};
  if (!is_dump) return {code::INTERNAL, cause};
  for (const auto& [words, meaning] : translations) {
    if (first.find(words) != std::string_view::npos) cause = concat(meaning, " (", cause, ')');
  }
  const auto culprit = culprit_in(errors);
  return {code::WRONG_STATE, concat(culprit ? describe_process(*culprit) : "the processes",
                                    " cannot be saved: ", cause)};
}

}  // namespace space::launcher
