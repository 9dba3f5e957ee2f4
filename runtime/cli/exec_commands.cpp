// The subcommands that start a command in a session: exec and shell.
#include <unistd.h>

#include "runtime/cli/console.hpp"
#include "runtime/cli/foreground.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"

namespace space::cli {
namespace {

exit_status run_in_background(client& node, const std::string& session, pb::Exec request) {
  request.set_detach(true);
  request.set_no_input(false);  // `attach` may bring some.
  const pb::Process process = SPACE_TRY(node.start(session, std::move(request)));
  if (!failed_to_start(process.exit())) return print(concat(process.id(), '\n'));
  say_explanation(process.exit(), session);
  return process.exit().status();
}

}  // namespace

exit_status exec_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID [--] COMMAND [ARGUMENTS]",
                    "space exec dev -- git status\n"
                    "space exec -w /src --timeout 10m dev -- make test\n"
                    "proc=$(space exec -d dev -- python3 -m http.server)");
  session_argument id(line);
  defaults_options settings(line);
  exec_options exec(line);
  bool detach = false;
  std::vector<std::string> argv;
  line.flag("-d,--detach", detach, "Run it in the background, and print its process id");
  line.program(argv);
  SPACE_TRY(line.parse());
  const std::string session = SPACE_TRY(id.value());
  const pb::Exec request = SPACE_TRY(exec.request(argv, SPACE_TRY(settings.value())));

  client node = SPACE_TRY(client::connect());
  if (detach) return run_in_background(node, session, request);
  return final_status(SPACE_TRY(run_in_foreground(node, session, request)));
}

exit_status shell_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID",
                    "space shell dev    # bash, or else sh\n"
                    "space shell -u nobody -w /tmp dev");
  session_argument id(line);
  defaults_options settings(line);
  exec_options exec(line);
  SPACE_TRY(line.parse());
  if (::isatty(STDIN_FILENO) == 1) exec.use_terminal();
  const std::string session = SPACE_TRY(id.value());
  const std::vector<std::string> argv{"/bin/sh", "-c",
                                      "command -v bash >/dev/null && exec bash; exec /bin/sh"};
  const pb::Exec request = SPACE_TRY(exec.request(argv, SPACE_TRY(settings.value())));

  client node = SPACE_TRY(client::connect());
  return final_status(SPACE_TRY(run_in_foreground(node, session, request)));
}

}  // namespace space::cli
