#include "runtime/cli/subcommands.hpp"

#include <array>

#include "runtime/cli/console.hpp"
#include "runtime/cli/table.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

struct subcommand {
  std::string_view name;
  exit_status (*main)(const invocation&);
  std::string_view summary;
};

std::string overview(const invocation& call, std::span<const subcommand> choices) {
  table rows;
  for (const subcommand& choice : choices) {
    rows.push_back({concat("  ", choice.name), std::string(choice.summary)});
  }
  return concat(call.summary, ".\n\nUsage: ", call.name, " COMMAND [ARGUMENTS]\n\nCommands:\n",
                render(rows), "\n'", call.name, " COMMAND --help' has options and examples.\n");
}

exit_status dispatch(const invocation& call, std::span<const subcommand> choices,
                     std::string_view more_help = "") {
  const std::string see_help = concat("; see '", call.name, " --help'");
  if (call.words.empty()) return fail(code::INVALID, "no command given", see_help);
  const std::string_view word = trim(call.words.front());
  if (word == "help" && call.words.size() > 1) {
    std::vector<const char*> words(call.words.begin() + 1, call.words.end());
    words.push_back("--help");
    return dispatch({call.name, call.summary, words}, choices, more_help);
  }
  if (word == "help" || word == "--help" || word == "-h") {
    return print(concat(overview(call, choices), more_help));
  }
  for (const subcommand& choice : choices) {
    if (choice.name != word) continue;
    return choice.main({concat(call.name, ' ', word), choice.summary, call.words.subspan(1)});
  }
  return fail(code::INVALID, "unknown ", word.starts_with('-') ? "option " : "command ",
              in_quotes(word), see_help);
}

constexpr auto template_subcommands = std::to_array<subcommand>({
    {"import", template_import_main, "Make a template from a root filesystem or an image"},
    {"build", template_build_main, "Make a template from a Dockerfile"},
    {"save", template_save_main, "Make a template from a session or a snapshot"},
    {"ls", template_ls_main, "List templates"},
    {"rm", template_rm_main, "Remove templates"},
});

exit_status template_main(const invocation& call) { return dispatch(call, template_subcommands); }

constexpr auto secret_subcommands = std::to_array<subcommand>({
    {"set", secret_set_main, "Store or replace a secret, whose value comes from stdin"},
    {"ls", secret_ls_main, "List secrets, without their values"},
    {"rm", secret_rm_main, "Remove secrets, also from the sessions that use them"},
});

exit_status secret_main(const invocation& call) { return dispatch(call, secret_subcommands); }

constexpr auto key_subcommands = std::to_array<subcommand>({
    {"create", key_create_main, "Make an API key and print it, this once"},
    {"ls", key_ls_main, "List API keys"},
    {"rm", key_rm_main, "Revoke API keys, and end their connections"},
});

exit_status key_main(const invocation& call) { return dispatch(call, key_subcommands); }

constexpr auto subcommands = std::to_array<subcommand>({
    {"run", run_main, "Run a command in a fresh sandbox"},
    {"create", create_main, "Create a session and print its id"},
    {"exec", exec_main, "Run a command in a session"},
    {"shell", shell_main, "Open a shell in a session"},
    {"ps", ps_main, "List a session's running commands and finished background ones"},
    {"logs", logs_main, "Print a process's output"},
    {"attach", attach_main, "Connect to a process's input and output"},
    {"kill", kill_main, "Signal a process and all its descendants"},
    {"cp", cp_main, "Copy files into or out of a session"},
    {"port", port_main, "Forward a local port to a server in a session"},
    {"mcp", mcp_main, "Give an agent a sandbox, as a Model Context Protocol server on stdio"},
    {"allow", allow_main, "Let a session reach more"},
    {"revoke", revoke_main, "Take back what a session was allowed, and end those connections"},
    {"audit", audit_main, "Print a session's audit log, or verify the logs"},
    {"pause", pause_main, "Freeze a session's processes in memory"},
    {"resume", resume_main, "Let a paused or suspended session run again"},
    {"suspend", suspend_main, "Snapshot a session and free its sandbox until the next command"},
    {"snapshot", snapshot_main, "Snapshot a session and print the snapshot's id"},
    {"history", history_main, "Show snapshots as a tree"},
    {"diff", diff_main, "List the files that a session has added, changed and removed"},
    {"rollback", rollback_main, "Return a session to a snapshot, and print one that undoes that"},
    {"branch", branch_main, "Copy a session or a snapshot into new sessions and print their ids"},
    {"export", export_main, "Write a session or a snapshot to a file"},
    {"import", import_main, "Create a session from an exported file and print its id"},
    {"ls", ls_main, "List sessions"},
    {"inspect", inspect_main, "Show a session's settings and resource use"},
    {"events", events_main, "Print what happens to sessions and snapshots, as it happens"},
    {"rm", rm_main, "Remove sessions, with their processes and files, or snapshots"},
    {"template", template_main, "Import, build, save, list and remove templates"},
    {"secret", secret_main, "Set, list and remove secrets, which sandboxes use but never see"},
    {"login", login_main, "Log in with an OAuth provider, and keep the token as a secret"},
    {"key", key_main, "Create, list and revoke the API keys of remote clients"},
    {"doctor", doctor_main, "Check the host and the node, and say how to fix what fails"},
});

constexpr std::string_view introduction = R"('space --version' prints the version.
SPACE_ADDR=unix:PATH names the node's socket, if it is not the default one.
SPACE_ADDR=tls://HOST:PORT names a remote node, with SPACE_API_KEY and perhaps SPACE_CA_FILE.

Examples:
  space run -- python3 -c 'print(6 * 7)'
  space run --copy .:/src -w /src -- python3 -m unittest
  space run --allow example.com -- curl https://example.com
  space create --name dev && space shell dev
  good=$(space snapshot dev); space diff dev $good; space rollback dev $good
)";

}  // namespace

exit_status space_main(const invocation& call) {
  if (!call.words.empty() && trim(call.words.front()) == "--version") {
    return print("space " SPACE_VERSION "\n");
  }
  return dispatch({call.name, "Run commands in clean, isolated sandboxes", call.words}, subcommands,
                  introduction);
}

}  // namespace space::cli
