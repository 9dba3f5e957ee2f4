// To add a subcommand, declare it here and give it a row in subcommands.cpp. Only the chosen one
// sets anything up, so more of them do not slow the start.
#pragma once

#include "runtime/cli/command_line.hpp"
#include "runtime/cli/exit_status.hpp"

namespace space::cli {

/// Picks the subcommand that the first word names.
exit_status space_main(const invocation& call);

exit_status run_main(const invocation& call);
exit_status create_main(const invocation& call);

exit_status exec_main(const invocation& call);
exit_status shell_main(const invocation& call);

exit_status ps_main(const invocation& call);
exit_status logs_main(const invocation& call);
exit_status attach_main(const invocation& call);
exit_status kill_main(const invocation& call);

exit_status cp_main(const invocation& call);

exit_status ls_main(const invocation& call);
exit_status inspect_main(const invocation& call);
exit_status rm_main(const invocation& call);

exit_status pause_main(const invocation& call);
exit_status resume_main(const invocation& call);
exit_status suspend_main(const invocation& call);

exit_status snapshot_main(const invocation& call);
exit_status branch_main(const invocation& call);
exit_status rollback_main(const invocation& call);
exit_status history_main(const invocation& call);

exit_status diff_main(const invocation& call);

exit_status export_main(const invocation& call);
exit_status import_main(const invocation& call);

exit_status events_main(const invocation& call);

exit_status template_import_main(const invocation& call);
exit_status template_build_main(const invocation& call);
exit_status template_save_main(const invocation& call);
exit_status template_ls_main(const invocation& call);
exit_status template_rm_main(const invocation& call);

exit_status allow_main(const invocation& call);
exit_status revoke_main(const invocation& call);

exit_status port_main(const invocation& call);

exit_status mcp_main(const invocation& call);  // In runtime/mcp.

exit_status secret_set_main(const invocation& call);
exit_status secret_ls_main(const invocation& call);
exit_status secret_rm_main(const invocation& call);

exit_status login_main(const invocation& call);

exit_status audit_main(const invocation& call);

exit_status key_create_main(const invocation& call);
exit_status key_ls_main(const invocation& call);
exit_status key_rm_main(const invocation& call);

exit_status doctor_main(const invocation& call);

}  // namespace space::cli
