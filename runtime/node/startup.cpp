#include "runtime/node/startup.hpp"

#include <thread>

#include "runtime/node/guest_call.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds time_to_get_ready = 2min;
constexpr std::chrono::milliseconds time_for_one_check = 30s;

pb::GuestRequest shell(const std::string& script, const pb::Template& info) {
  pb::GuestRequest request;
  pb::Exec& command = *request.mutable_exec();
  for (const char* word : {"/bin/sh", "-c", script.c_str()}) command.add_argv(word);
  *command.mutable_session_defaults() = info.defaults();
  return request;
}

std::string last_words(const std::string& output) {
  return trim(output).empty() ? "" : concat(": ", printable(trim(output)));
}

/// It may well end, and leave a daemon behind.
result<> check_not_failed(guest_call& guest, uint64_t process) {
  pb::GuestRequest request;
  request.mutable_list_processes();
  const pb::ProcessList listed =
      SPACE_TRY(guest.ask(request, time_for_one_check)).reply.processes();
  for (const pb::Process& each : listed.processes()) {
    if (each.id() != process || each.exit().status() == 0) continue;
    request.mutable_attach()->set_process(process);
    const std::string log = SPACE_TRY(guest.ask(request, time_for_one_check)).output;
    return fail(code::INVALID, "the template's start command ended with status ",
                each.exit().status(), last_words(log + each.exit().message()));
  }
  return {};
}

}  // namespace

result<> run_startup(os::unique_fd channel, const pb::Template& info) {
  guest_call guest(std::move(channel));
  pb::GuestRequest start = shell(info.startup().command(), info);
  start.mutable_exec()->set_detach(true);
  const uint64_t process = SPACE_TRY(guest.ask(start, time_for_one_check)).reply.process().id();
  if (info.startup().ready().empty()) return check_not_failed(guest, process);

  pb::GuestRequest check = shell(info.startup().ready(), info);
  check.mutable_exec()->set_no_input(true);
  check.mutable_exec()->set_timeout_ms(time_for_one_check.count());
  const auto deadline = std::chrono::steady_clock::now() + time_to_get_ready;
  for (auto pause = 5ms;; pause = std::min(2 * pause, 100ms)) {
    const guest_call::answer checked = SPACE_TRY(guest.ask(check, 2 * time_for_one_check));
    SPACE_TRY(check_not_failed(guest, process));
    if (checked.reply.exit().status() == 0) return {};
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(code::INVALID, "the template's readiness check still fails after ",
                  format_duration(time_to_get_ready), last_words(checked.output));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace space
