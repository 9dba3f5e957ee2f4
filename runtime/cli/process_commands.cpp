// The subcommands for a session's processes: ps, logs, attach and kill.
#include "runtime/cli/foreground.hpp"
#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/terminal.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr const char* process_help = "A process's id, from 'exec -d' or 'ps'";

/// What `logs` and `attach` share.
class attach_arguments {
 public:
  explicit attach_arguments(command_line& line) : id_(line) {
    line.argument("PROC", process_, process_help);
    line.option("--offset", "BYTES", offset_, "Skip this much of stdout and stderr together");
  }

  result<relay_end> attach(pb::Attach::Mode mode, const relay_options& options) const {
    const std::string session = SPACE_TRY(id_.value());
    const std::optional<uint64_t> offset = to_number(offset_.value_or("0"));
    if (!offset)
      return fail(code::INVALID, "--offset: ", in_quotes(offset_.value_or("")),
                  " is not a number of bytes");
    pb::Attach request;
    request.set_process(SPACE_TRY(parse_process_id(process_)));
    request.set_mode(mode);
    request.set_offset(*offset);

    client node = SPACE_TRY(client::connect());
    command attached = SPACE_TRY(node.attach(session, request));
    relay_end end = SPACE_TRY(relay(attached, options));
    if (end.exit) say_explanation(*end.exit, session);
    return end;
  }

 private:
  session_argument id_;
  std::string process_;
  std::optional<std::string> offset_;
};

}  // namespace

exit_status ps_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID", "space ps dev");
  session_argument id(line);
  listing output(line);
  SPACE_TRY(line.parse());
  const std::string session = SPACE_TRY(id.value());

  client node = SPACE_TRY(client::connect());
  return output.print_all(SPACE_TRY(node.processes(session)).processes(), process_table);
}

exit_status logs_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID PROC",
                    "space logs dev 3\n"
                    "space logs -f --offset 4096 dev 3");
  attach_arguments target(line);
  bool follow = false;
  line.flag("-f,--follow", follow, "Go on until the process ends");
  SPACE_TRY(line.parse());

  const relay_end end = SPACE_TRY(target.attach(follow ? pb::Attach::FOLLOW : pb::Attach::LOGS,
                                                {.control = false, .forward_input = false}));
  return end.exit ? 0 : end.status;
}

exit_status attach_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID PROC",
                    "proc=$(space exec -d -t dev -- python3)\n"
                    "space attach dev $proc    # With a terminal, Ctrl-] detaches");
  attach_arguments target(line);
  SPACE_TRY(line.parse());

  const relay_end end = SPACE_TRY(target.attach(
      pb::Attach::CONTROL,
      {.forward_input = !stdin_is_null(), .detach_on_key = true, .detach_on_hangup = true}));
  if (end.detached) say("detached; the process goes on");
  return final_status(end);
}

exit_status kill_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID PROC",
                    "space kill dev 3\n"
                    "space kill --signal TERM dev 3");
  session_argument id(line);
  std::string process;
  std::optional<std::string> signal;
  line.argument("PROC", process, process_help);
  line.option("-s,--signal", "SIGNAL", signal, "A name or a number (default: KILL)");
  SPACE_TRY(line.parse());
  const std::string session = SPACE_TRY(id.value());
  pb::Kill request;
  request.set_process(SPACE_TRY(parse_process_id(process)));
  if (signal) request.set_signal(SPACE_TRY(for_option("--signal", parse_signal(*signal))));

  client node = SPACE_TRY(client::connect());
  SPACE_TRY(node.kill(session, request));
  return 0;
}

}  // namespace space::cli
