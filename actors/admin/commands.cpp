#include "actors/admin/commands.hpp"

#include <array>

#include "actors/admin/actor_list.hpp"
#include "actors/admin/node_link.hpp"
#include "runtime/cli/table.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

result<word_list> node_names(const node_link& link) {
  const pb::NodeList list = SPACE_TRY(link.nodes());
  word_list names;
  for (const auto& node : list.nodes()) names.push_back(node.record().name());
  return names;
}

result<word_list> actor_names(const node_link& link) {
  const pb::Trees trees = SPACE_TRY(link.trees());
  word_list names;
  for (const placed_actor& actor : depth_first(trees)) {
    names.push_back(trees.roots_size() > 1 ? actor.address() : concat(actor.status->id()));
    if (actor.status->kind() == "session") names.push_back(actor.status->name());
  }
  return names;
}

result<word_list> key_names(const node_link& link) {
  const pb::ApiKeyList list = SPACE_TRY(link.keys());
  word_list names;
  for (const pb::ApiKey& key : list.keys())
    names.push_back(key.name().empty() ? key.id() : key.name());
  return names;
}

struct admin_command {
  std::string_view name;  // One word or two.
  std::string_view usage;
  exit_status (*main)(cli::command_line&, const options&);  // Null for the head of a group.
  std::string_view summary;
  std::string_view example;
  result<word_list> (*arguments)(const node_link&) = nullptr;
};

constexpr auto admin_commands = std::to_array<admin_command>({
    {"tree", "[NODE]", tree_main, "Show the live supervision tree of each node that answers",
     "space-admin tree --json", node_names},
    {"actor", "ID", actor_main, "Show an actor's state and age, and what it supervises",
     "space-admin actor east/24", actor_names},
    {"stop", "ID", stop_main, "Kill an actor as a crash would; its supervisor recovers",
     "space-admin stop 24", actor_names},
    {"tail", "", tail_main, "Print what happens to all tenants' sessions, as it happens",
     "space-admin tail --json"},
    {"nodes", "", nodes_main, "List the nodes, with their state and load", "space-admin nodes"},
    {"pools", "[NODE]", pools_main, "List the pools of warm sandboxes", "space-admin pools",
     node_names},
    {"resize", "MIN MAX [NODE]", resize_main, "Set the pools' bounds, until spaced restarts",
     "space-admin resize 8 64 east", node_names},
    {"drain", "[--files-only] NODE", drain_main,
     "Close a node to new sessions, and move those that it has", "space-admin drain east",
     node_names},
    {"undrain", "NODE", undrain_main, "Open a drained node again", "space-admin undrain east",
     node_names},
    {"forget", "NODE", forget_main, "Take a lost node off the list", "space-admin forget east",
     node_names},
    {"tenants", "", tenants_main, "List the tenants, with their sessions and keys",
     "space-admin tenants"},
    {"key", "create|ls|rm", nullptr, "Create, list and revoke the API keys of remote clients"},
    {"key create", "[OPTIONS] [NAME]", key_create_main, "Make an API key and print it, this once",
     "space-admin key create ci --ttl 720h > ci.key"},
    {"key ls", "", key_ls_main, "List API keys", "space-admin key ls"},
    {"key rm", "ID|NAME...", key_rm_main, "Revoke API keys, and end their connections",
     "space-admin key rm ci", key_names},
    {"cluster", "init|issue", nullptr, "Make a cluster's certificates, with no node"},
    {"cluster init", "FOLDER [--key-file FILE]", cluster_init_main,
     "Make a new cluster's authority", "space-admin cluster init authority"},
    {"cluster issue", "FOLDER node|operator NAME OUT", cluster_issue_main,
     "Make the identity of a node or an operator",
     "space-admin cluster issue authority node east east-identity"},
});

/// `prefix` is empty, or a group's name and a space.
std::string list_commands(std::string_view prefix) {
  cli::table rows;
  for (const admin_command& each : admin_commands) {
    if (!each.name.starts_with(prefix)) continue;
    const std::string_view name = each.name.substr(prefix.size());
    if (name.find(' ') == std::string_view::npos)
      rows.push_back({concat("  ", name, ' ', each.usage), std::string(each.summary)});
  }
  return cli::render(rows);
}

std::string overview() {
  return concat(R"(Look into SPACE's actors, and operate its nodes.

Usage: space-admin [OPTIONS] [COMMAND]

With no command it is a shell, which 'exit' or Ctrl-D ends.

Commands:
)",
                list_commands(""), R"(
Options:
  --json                   Print one JSON object a line
  --identity FOLDER        From 'cluster issue' (default: $SPACE_ADMIN_IDENTITY)
  --connect HOST:PORT,...  The first node that answers is used (default: $SPACE_ADMIN_CONNECT)
  --version                Print the version

Without an identity it joins the spaced at $SPACE_ADDR, which only root may.
'help COMMAND' has a command's options.
)");
}

/// How many of its name's words `words` begin with.
size_t words_in_common(const admin_command& command, const word_list& words) {
  const auto name = split(command.name, " ");
  size_t count = 0;
  while (count < std::min(name.size(), words.size()) &&
         name[count] == lower_case(trim(words[count]))) {
    ++count;
  }
  return count;
}

const admin_command* command_named_by(const word_list& words) {
  const admin_command* longest = nullptr;
  for (const admin_command& each : admin_commands) {
    if (words_in_common(each, words) == split(each.name, " ").size()) longest = &each;
  }
  return longest;
}

/// The next words of the names that begin with `words`.
word_list rest_of_names(const word_list& words) {
  word_list next;
  for (const admin_command& each : admin_commands) {
    const auto name = split(each.name, " ");
    if (name.size() > words.size() && words_in_common(each, words) == words.size())
      next.emplace_back(name[words.size()]);
  }
  return next;
}

bool asks_for_help(std::string_view word) {
  return lower_case(trim(word)) == "help" || word == "--help" || word == "-h";
}

exit_status run_group(const admin_command& group, const word_list& words) {
  if (!asks_for_help(words.back()))
    return fail(code::INVALID, in_quotes(group.name), " needs one of ", group.usage);
  return print(concat(group.summary, ".\n\nUsage: space-admin ", group.name,
                      " COMMAND\n\nCommands:\n", list_commands(concat(group.name, ' '))));
}

}  // namespace

exit_status run_command(const word_list& words, const options& given) {
  if (words[0] == "--version") return print("space-admin " SPACE_VERSION "\n");
  if (asks_for_help(words[0])) {
    word_list asked(words.begin() + 1, words.end());
    if (command_named_by(asked) == nullptr) return print(overview());
    asked.emplace_back("--help");
    return run_command(asked, given);
  }
  const admin_command* command = command_named_by(words);
  if (command == nullptr) {
    return fail(code::INVALID, "unknown ", words[0].starts_with('-') ? "option " : "command ",
                in_quotes(words[0]), "; see 'space-admin help'");
  }
  if (command->main == nullptr) return run_group(*command, words);

  std::vector<const char*> rest;
  for (size_t index = words_in_common(*command, words); index < words.size(); ++index)
    rest.push_back(words[index].c_str());
  const cli::invocation call{concat("space-admin ", command->name), command->summary, rest};
  cli::command_line line(call, command->usage, command->example);
  return command->main(line, given);
}

result<word_list> next_words(const word_list& words, const options& given) {
  if (!words.empty() && asks_for_help(words[0]))
    return rest_of_names(word_list(words.begin() + 1, words.end()));
  const admin_command* command = command_named_by(words);
  if (command == nullptr || command->arguments == nullptr) return rest_of_names(words);
  return command->arguments(SPACE_TRY(node_link::open(given)));
}

}  // namespace space::admin
