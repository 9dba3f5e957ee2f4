// The tools that run commands and read what those print.
#include <sys/timerfd.h>

#include "runtime/cli/foreground.hpp"
#include "runtime/mcp/execution.hpp"
#include "runtime/mcp/workspace.hpp"
#include "runtime/os/fd.hpp"
#include "runtime/os/text.hpp"

namespace space::mcp {
namespace {

constexpr int64_t default_timeout_seconds = 120;
constexpr size_t max_command_bytes = (128 << 10) - 1;  // The kernel's, for one argument.

using word_list = std::vector<std::string_view>;

/// The words of a command in which a shell would find nothing to do, or else none.
word_list plain_words(std::string_view command) {
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 ||
           std::string_view(" +,-./:=@_").find(static_cast<char>(each)) != std::string_view::npos;
  };
  if (!std::ranges::all_of(command, is_plain)) return {};
  word_list words = split(command, " ");
  const std::string_view program = words.front();
  // The shell has its own of these three, and a script with no #! line is for it to run.
  const bool is_the_shells = program == "kill" || program == "time" || program == "pwd" ||
                             program.find_first_of("=/") != std::string_view::npos;
  return is_the_shells ? word_list() : words;
}

/// Calls `start` with each way to run the command, until one has started. As make does, it first
/// tries without a shell, whose start takes longer than that of most commands.
result<pb::Exit> start_somehow(workspace& owned, std::string_view command, pb::Exec request,
                               const std::function<result<pb::Exit>(const pb::Exec&)>& start) {
  const auto attempt = [&](const word_list& words) {
    request.clear_argv();
    for (const std::string_view word : words) request.add_argv(std::string(word));
    return start(request);
  };
  if (const word_list words = plain_words(trim(command)); !words.empty()) {
    pb::Exit exit = SPACE_TRY(attempt(words));
    if (!cli::failed_to_start(exit)) return exit;
  }
  if (!owned.lacks_bash) {
    pb::Exit exit = SPACE_TRY(attempt({"bash", "-c", command}));
    if (exit.reason() != pb::Exit::NOT_FOUND) return exit;
    owned.lacks_bash = true;
  }
  return attempt({"/bin/sh", "-c", command});
}

answer with_exit(std::string text, const pb::Exit& exit, uint64_t timeout_ms = 0) {
  add_explanation(text, exit, timeout_ms);
  if (text.empty() || exit.status() != 0) add_note(text, concat("exit status ", exit.status()));
  return {std::move(text), exit.status() != 0};
}

result<answer> run_in_background(const tool_call& call, const std::string& session,
                                 const pb::Exec& request) {
  if (!call.given.text("stdin").empty()) {
    return fail(code::INVALID, "a background command takes no `stdin`; redirect it from a file");
  }
  uint64_t id = 0;
  const auto start = [&](const pb::Exec& whole) -> result<pb::Exit> {
    const pb::Process started = SPACE_TRY(call.node.start(session, whole));
    id = started.id();
    return started.exit();
  };
  const pb::Exit exit =
      SPACE_TRY(start_somehow(call.owned, call.given.text("command"), request, start));
  if (cli::failed_to_start(exit)) return with_exit("", exit);
  return answer{concat("started process ", id)};
}

result<os::unique_fd> timer_for(int64_t seconds) {
  os::unique_fd timer = SPACE_FD(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "make a timer");
  const itimerspec once{.it_value = {.tv_sec = seconds}};
  SPACE_SYS(::timerfd_settime(timer.get(), 0, &once, nullptr), "set a timer");
  return timer;
}

result<pb::Process> find_process(client& node, const std::string& session, uint64_t id) {
  const pb::ProcessList listed = SPACE_TRY(node.processes(session));
  for (const pb::Process& process : listed.processes()) {
    if (process.id() == id) return process;
  }
  return fail(code::NOT_FOUND, "the session has no process ", id);
}

}  // namespace

result<answer> run_tool(const tool_call& call) {
  const std::string_view command = call.given.text("command");
  if (trim(command).empty()) return fail(code::INVALID, "`command` is empty");
  if (command.size() > max_command_bytes) {
    return fail(code::LIMIT, "`command` is over ", max_command_bytes, " bytes; write it to a file");
  }
  const std::string session = SPACE_TRY(call.session());
  const bool in_background = call.given.flag("background");
  pb::Exec request;
  request.set_timeout_ms(1000 *
                         call.given.number("timeout", in_background ? 0 : default_timeout_seconds));
  request.mutable_settings()->set_workdir(std::string(call.given.text("workdir")));
  request.set_no_input(true);
  if (in_background) return run_in_background(call, session, request);

  long_output output;
  const auto collect = [&](const output_chunk& chunk) {
    output.add(chunk.data.view());
    return true;
  };
  const auto start = [&](const pb::Exec& whole) -> result<pb::Exit> {
    return *SPACE_TRY(execute(call, session, whole, call.given.text("stdin"), collect));
  };
  const result<pb::Exit> exit = start_somehow(call.owned, command, request, start);
  if (!exit && output.size == 0) return failure(exit.error());
  std::string text = call.owned.outputs.abridge(std::move(output));
  if (exit) return with_exit(std::move(text), *exit, request.timeout_ms());
  add_note(text, exit.error().message);
  return answer{std::move(text), true};
}

result<answer> read_output_tool(const tool_call& call) {
  return answer{SPACE_TRY(
      call.owned.outputs.read(call.given.number("output", 0), call.given.number("offset", 0)))};
}

result<answer> process_output_tool(const tool_call& call) {
  const std::string session = SPACE_TRY(call.session());
  const uint64_t id = call.given.number("process", 0);
  pb::Attach request;
  request.set_process(id);
  request.set_offset(call.given.number("offset", 0));
  pb::Process process = SPACE_TRY(find_process(call.node, session, id));
  if (const int64_t seconds = call.given.number("wait", 0); seconds > 0 && !process.has_exit()) {
    pb::Attach until_its_end = request;
    until_its_end.set_mode(pb::Attach::FOLLOW);
    const os::unique_fd timer = SPACE_TRY(timer_for(seconds));
    command waiting = SPACE_TRY(call.node.attach(session, until_its_end));
    SPACE_TRY(follow(call, waiting, [](const output_chunk&) { return true; }, {}, timer.get()));
    process = SPACE_TRY(find_process(call.node, session, id));
  }

  long_output output;
  std::string notices;
  command reading = SPACE_TRY(call.node.attach(session, request));
  reading.on_notice([&](const std::string& notice) { add_note(notices, notice); });
  SPACE_TRY(follow(call, reading, [&](const output_chunk& chunk) {
    output.add(chunk.data.view());
    return true;
  }));
  // The sum falls short if output has left the log, and the listing if more has come since.
  const uint64_t next = std::max(request.offset() + output.size, process.output_bytes());
  std::string text = notices + call.owned.outputs.abridge(std::move(output));
  if (process.has_exit()) add_explanation(text, process.exit());
  add_note(text, process.has_exit() ? concat("exit status ", process.exit().status())
                                    : concat("still running; for what follows: offset=", next));
  return answer{std::move(text)};
}

result<answer> kill_process_tool(const tool_call& call) {
  pb::Kill request;
  request.set_process(call.given.number("process", 0));
  SPACE_TRY(call.node.kill(SPACE_TRY(call.session()), request));
  return answer{concat("process ", request.process(), " has ended")};
}

}  // namespace space::mcp
