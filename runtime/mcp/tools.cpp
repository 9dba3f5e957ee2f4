// The tools as the model reads of them. None has a parameter for rules, secrets or the host.
#include <array>
#include <limits>

#include "runtime/mcp/tool.hpp"
#include "runtime/mcp/workspace.hpp"

namespace space::mcp {
namespace {

constexpr int64_t no_limit = (int64_t{1} << std::numeric_limits<double>::digits) - 1;
constexpr bool required = true;
constexpr bool only_reads = true;
constexpr bool changes = false;

constexpr parameter in_session{"session", value_kind::text,
                               "A branch's id. Leave it out for the main session."};
constexpr parameter of_process{
    "process", value_kind::number, "The id that `run` gave.", required, 1, no_limit};
constexpr parameter at_path{"path", value_kind::text,
                            "In the sandbox: absolute, or from the working directory.", required};
constexpr parameter at_url{"url", value_kind::text, "An http, https or file URL.", required};
constexpr parameter without_processes{
    "files_only", value_kind::flag,
    "Leave running processes out. Needed only if an error says that they cannot be saved."};

constexpr auto run_parameters = std::to_array<parameter>({
    {"command", value_kind::text, "For bash, or for sh if there is no bash.", required},
    {"timeout", value_kind::number,
     "Seconds until it is killed with all its descendants. Default: 120, or none in the "
     "background.",
     false, 1, 86'400},
    {"workdir", value_kind::text, "Where it starts, if not in the working directory."},
    {"stdin", value_kind::text, "Its input. Default: none."},
    {"background", value_kind::flag, "Return a process id at once, as for a server."},
    in_session,
});

constexpr auto read_output_parameters = std::to_array<parameter>({
    {"output", value_kind::number, "The id in the note of the cut.", required, 1, no_limit},
    {"offset", value_kind::number, "The byte to start at. Default: 0.", false, 0, no_limit},
});

constexpr auto process_output_parameters = std::to_array<parameter>({
    of_process,
    {"offset", value_kind::number, "Bytes already seen. Default: 0.", false, 0, no_limit},
    {"wait", value_kind::number, "Seconds to wait for its end. Default: 0.", false, 0, 3600},
    in_session,
});

constexpr std::array kill_process_parameters{of_process, in_session};

constexpr auto read_file_parameters = std::to_array<parameter>({
    at_path,
    {"line", value_kind::number, "The first line to read. Default: 1.", false, 1, no_limit},
    {"lines", value_kind::number, "How many to read at most.", false, 1, no_limit},
    in_session,
});

constexpr auto write_file_parameters = std::to_array<parameter>({
    at_path,
    {"content", value_kind::text, "All of its text.", required},
    in_session,
});

constexpr auto edit_file_parameters = std::to_array<parameter>({
    at_path,
    {"old_text", value_kind::text, "Exactly as the file has it.", required},
    {"new_text", value_kind::text, "What takes its place.", required},
    {"replace_all", value_kind::flag, "Replace each occurrence. Otherwise there must be just one."},
    in_session,
});

constexpr std::array snapshot_parameters{without_processes, in_session};

constexpr auto rollback_parameters = std::to_array<parameter>({
    {"snapshot", value_kind::text, "An id from `snapshot` or `rollback`.", required},
    without_processes,
    in_session,
});

constexpr auto branch_parameters = std::to_array<parameter>({
    {"count", value_kind::number, "How many. Default: 1.", false, 1, max_branches},
    {"snapshot", value_kind::text, "Start from this snapshot, and not from the session."},
    without_processes,
    in_session,
});

constexpr auto remove_branch_parameters = std::to_array<parameter>({
    {"session", value_kind::text, "The branch's id.", required},
});

constexpr auto diff_parameters = std::to_array<parameter>({
    {"since", value_kind::text, "A snapshot's id. Default: the session's start."},
    {"path", value_kind::text,
     "Only beneath this folder. Default: everything, or for a patch the working directory."},
    {"patch", value_kind::flag, "Give a git patch, and not a list."},
    in_session,
});

constexpr std::array page_text_parameters{at_url, in_session};

constexpr auto page_screenshot_parameters = std::to_array<parameter>({
    at_url,
    {"width", value_kind::number, "In pixels. Default: 1280.", false, 200, 4000},
    {"height", value_kind::number, "In pixels. Default: 800.", false, 200, 4000},
    in_session,
});

constexpr auto tool_table = std::to_array<tool>({
    {"run", run_tool, changes, run_parameters,
     "Run a shell command in the sandbox, and get its stdout and stderr together. Files and "
     "background processes last between calls; `cd` and variables do not."},
    {"read_output", read_output_tool, only_reads, read_output_parameters,
     "Read on in a tool's output that was cut for its length."},
    {"process_output", process_output_tool, only_reads, process_output_parameters,
     "Get what a background process has printed, and whether it has ended."},
    {"kill_process", kill_process_tool, changes, kill_process_parameters,
     "Kill a background process and all its descendants."},
    {"read_file", read_file_tool, only_reads, read_file_parameters,
     "Read a text file, or look at a PNG, JPEG, GIF or WebP image."},
    {"write_file", write_file_tool, changes, write_file_parameters,
     "Create or replace a file. Missing folders are made."},
    {"edit_file", edit_file_tool, changes, edit_file_parameters,
     "Replace a piece of text in a file."},
    {"snapshot", snapshot_tool, changes, snapshot_parameters,
     "Save the session's files and running processes, to roll back to, branch from or diff with."},
    {"rollback", rollback_tool, changes, rollback_parameters,
     "Return the session to a snapshot. Gives a snapshot that undoes this."},
    {"branch", branch_tool, changes, branch_parameters,
     "Copy the session into new, independent ones, to try several ways. Give a branch's id as "
     "`session` to the other tools. To adopt one, snapshot it and roll the main session back to "
     "that."},
    {"remove_branch", remove_branch_tool, changes, remove_branch_parameters,
     "Remove a branch, with its files and processes."},
    {"diff", diff_tool, only_reads, diff_parameters,
     "List the files that were added (A), changed (M) and removed (D), or get a patch."},
    {"page_text", page_text_tool, only_reads, page_text_parameters,
     "Load a page in a browser, run its scripts, and get its text and links. The sandbox's network "
     "rules apply."},
    {"page_screenshot", page_screenshot_tool, only_reads, page_screenshot_parameters,
     "Load a page in a browser and look at it. The sandbox's network rules apply."},
});

}  // namespace

std::span<const tool> all_tools() { return tool_table; }

result<std::string> tool_call::session() const {
  std::string id = SPACE_TRY(owned.session(node, given.text("session")));
  SPACE_TRY(check_wanted());  // Making the main one can take long.
  return id;
}

result<> tool_call::check_wanted() const {
  pollfd cancelled{cancellation, POLLIN, 0};
  if (::poll(&cancelled, 1, 0) == 1) return fail(code::INTERRUPTED, "cancelled");
  return {};
}

}  // namespace space::mcp
