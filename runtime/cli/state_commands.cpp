// The subcommands that change a session's state: pause, resume and suspend.
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {
namespace {

/// `files_only_help` is null where no process could be lost.
exit_status change_state(command_line& line, pb::State state, const char* files_only_help) {
  session_argument id(line);
  bool files_only = false;
  if (files_only_help != nullptr) line.flag("--files-only", files_only, files_only_help);
  SPACE_TRY(line.parse());
  pb::ChangeState request;
  request.set_session(SPACE_TRY(id.value()));
  request.set_state(state);
  request.set_files_only(files_only);

  client node = SPACE_TRY(client::connect());
  SPACE_TRY(node.change_state(request));
  return 0;
}

}  // namespace

exit_status pause_main(const invocation& call) {
  command_line line(call, "ID",
                    "space pause dev    # It refuses commands until 'space resume dev'");
  return change_state(line, pb::PAUSED, nullptr);
}

exit_status resume_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID", "space resume dev");
  return change_state(line, pb::RUNNING, "Wake it with its files alone, and no processes");
}

exit_status suspend_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID",
                    "space suspend dev    # The next command wakes it, as 'space resume dev' does\n"
                    "space suspend --files-only dev");
  return change_state(line, pb::SUSPENDED, "End its running processes, and keep only its files");
}

}  // namespace space::cli
