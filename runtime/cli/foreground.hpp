// Running a command as if it were this process, and saying how it ended.
#pragma once

#include "runtime/cli/exit_status.hpp"
#include "runtime/cli/relay.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {

/// Runs a command, and explains its end. A session that `lasts` is there afterwards.
result<relay_end> run_in_foreground(client& node, const std::string& session,
                                    const pb::Exec& request, bool lasts = true,
                                    relay_options options = {});

bool failed_to_start(const pb::Exit& exit);

/// What the status alone does not tell, a line each: a timeout, a failed start, a kill, or a lack
/// of memory. `timeout_ms` is zero if it is not known.
std::vector<std::string> explain(const pb::Exit& exit, uint64_t timeout_ms = 0);

/// A line for each destination that was denied, with the words that would allow it. `session` is
/// empty if it ends with its command.
std::vector<std::string> explain_denials(const pb::Exit& exit, const std::string& session);

/// Says both.
void say_explanation(const pb::Exit& exit, const std::string& session, uint64_t timeout_ms = 0);

/// Call this last. If Ctrl-C killed the command, this process dies the same way, because only
/// that makes a shell stop its loop or script.
int final_status(const relay_end& end);

}  // namespace space::cli
