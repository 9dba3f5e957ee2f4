// To add a command, declare it here and give it a row in commands.cpp.
#pragma once

#include "actors/admin/console.hpp"
#include "actors/admin/options.hpp"
#include "runtime/cli/command_line.hpp"

namespace space::admin {

/// Runs the command that `words` name. The process must then end by `exit_with`.
exit_status run_command(const word_list& words, const options& given);

/// What may follow `words`. Where that is the name of something, it asks a node, as a command does.
result<word_list> next_words(const word_list& words, const options& given);

exit_status tree_main(cli::command_line& line, const options& given);
exit_status actor_main(cli::command_line& line, const options& given);
exit_status stop_main(cli::command_line& line, const options& given);
exit_status tail_main(cli::command_line& line, const options& given);

exit_status nodes_main(cli::command_line& line, const options& given);
exit_status pools_main(cli::command_line& line, const options& given);
exit_status resize_main(cli::command_line& line, const options& given);
exit_status drain_main(cli::command_line& line, const options& given);
exit_status undrain_main(cli::command_line& line, const options& given);
exit_status forget_main(cli::command_line& line, const options& given);

exit_status tenants_main(cli::command_line& line, const options& given);
exit_status key_create_main(cli::command_line& line, const options& given);
exit_status key_ls_main(cli::command_line& line, const options& given);
exit_status key_rm_main(cli::command_line& line, const options& given);

exit_status cluster_init_main(cli::command_line& line, const options& given);
exit_status cluster_issue_main(cli::command_line& line, const options& given);

}  // namespace space::admin
