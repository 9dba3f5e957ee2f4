// space-admin: joins a node's actor system as a CAF node of its own.
#include <iostream>
#include <nlohmann/json.hpp>

#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "runtime/client/client.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr std::string_view usage = R"(Usage: space-admin [COMMAND]

Looks into the actors of the spaced at $SPACE_ADDR, over mutual TLS. For root only.

  tree [--json]   the live supervision tree (the default); JSON is one actor a line
  stop ID         kill an actor as a crash would; its supervisor recovers, and no work is lost
  --version, --help
)";

struct placed_actor {
  const pb::ActorStatus* status;
  uint64_t parent;
  std::string branch;  // What is drawn before it,
  std::string indent;  // and before its children's branches.
};

std::vector<placed_actor> depth_first(const pb::ActorStatus& root) {
  std::vector<placed_actor> ordered;
  std::vector<placed_actor> waiting{{&root, 0, "", ""}};
  while (!waiting.empty()) {
    const placed_actor& next = ordered.emplace_back(std::move(waiting.back()));
    waiting.pop_back();
    const auto& children = next.status->children();
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      const bool is_last = child == children.rbegin();
      waiting.push_back({&*child, next.status->id(), next.indent + (is_last ? "└─ " : "├─ "),
                         next.indent + (is_last ? "   " : "│  ")});
    }
  }
  return ordered;
}

void print_tree(const pb::ActorStatus& root, bool as_json) {
  for (const auto& [status, parent, branch, indent] : depth_first(root)) {
    if (as_json) {
      std::cout << nlohmann::ordered_json{
          {"id", status->id()},
          {"kind", status->kind()},
          {"parent", parent == 0 ? nlohmann::json() : nlohmann::json(parent)},
          {"name", status->name()},
          {"state", status->state()}};
    } else {
      std::cout << branch << status->kind() << " #" << status->id()
                << (status->name().empty() ? "" : " ") << printable(status->name()) << ": "
                << printable(status->state());
    }
    std::cout << '\n';
  }
}

result<> stop_actor(const caf::scoped_actor& self, const daemon_actor& daemon,
                    const pb::ActorStatus& root, std::string_view typed) {
  const auto id = to_number(typed.substr(typed.starts_with('#') ? 1 : 0));
  if (id == root.id())
    return fail(code::INVALID, "the root has no supervisor; signal spaced instead");
  const auto actors = depth_first(root);
  if (std::ranges::none_of(actors,
                           [&](const placed_actor& each) { return each.status->id() == id; })) {
    return fail(code::NOT_FOUND, "actor ", in_quotes(typed), " not found; see `space-admin tree`");
  }
  pb::StopActor request;
  request.set_id(id.value_or(0));
  self->send(daemon, request);
  // This follows the same paths, so the actor is dead when it returns.
  SPACE_TRY(ask_and_wait<pb::ActorStatus>(self, daemon, pb::GetStatus()));
  return {};
}

result<> run(std::vector<std::string> words) {
  const bool as_json = std::erase(words, "--json") > 0;
  if (words.empty()) words.emplace_back("tree");
  const std::string command = lower_case(words[0]);
  if (command == "--help" || command == "-h" || command == "help" || command == "--version") {
    std::cout << (command == "--version" ? "space-admin " SPACE_VERSION "\n" : usage);
    return {};
  }
  if ((command != "tree" || words.size() != 1) && (command != "stop" || words.size() != 2)) {
    return fail(code::INVALID, "expected `tree` or `stop ID`, not ", in_quotes(words.back()),
                "; see --help");
  }

  const pb::AdminAccess access = SPACE_TRY(SPACE_TRY(client::connect()).admin_access());
  cluster_config config;
  config.set("scheduler.policy", caf::atom("sharing"));
  SPACE_TRY(config.present({access.ca_certificate(), access.certificate(), access.key()}));
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const daemon_actor daemon = SPACE_TRY(reach_daemon(system, access.host(), access.port()));
  const auto root = SPACE_TRY(ask_and_wait<pb::ActorStatus>(self, daemon, pb::GetStatus()));
  if (command == "stop") return stop_actor(self, daemon, root, trim(words[1]));
  print_tree(root, as_json);
  return {};
}

}  // namespace
}  // namespace space

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  const auto outcome = space::run({values + 1, values + count});
  if (outcome) return 0;
  std::cerr << "space-admin: " << space::printable(outcome.error().message) << '\n';
  return 1;
}
