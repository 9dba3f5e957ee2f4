#include <thread>

#include "actors/admin/commands.hpp"
#include "actors/admin/node_link.hpp"
#include "actors/admin/reports.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

constexpr const char* actor_help =
    "A number from 'tree', NODE/NUMBER, or a name such as a session's id";

/// A request that the actor's death cuts off is never answered, so each gets little time.
result<> await_death(const node_link& link, const std::string& address) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + node_link::usual_patience;
  const std::string node = address.substr(0, address.rfind('/'));
  while (std::chrono::steady_clock::now() < deadline) {
    const pb::Trees trees = link.trees(3s).value_or(pb::Trees());
    const actor_list actors = depth_first(trees);
    if (std::ranges::count(actors, node, &placed_actor::node) > 0 &&
        std::ranges::count(actors, address, &placed_actor::address) == 0) {
      return {};
    }
    std::this_thread::sleep_for(20ms);
  }
  return fail(code::INTERRUPTED, "its node has not confirmed the end of actor ", address);
}

}  // namespace

exit_status tree_main(cli::command_line& line, const options& given) {
  std::optional<std::string> node;
  line.optional_argument("NODE", node, "Only this node's");
  SPACE_TRY(line.parse());

  const pb::Trees trees = SPACE_TRY(SPACE_TRY(node_link::open(given)).trees());
  actor_list actors = depth_first(trees);
  if (node) {
    const std::string wanted = lower_case(trim(*node));
    std::erase_if(actors,
                  [&](const placed_actor& each) { return lower_case(each.node) != wanted; });
    if (actors.empty())
      return fail(code::NOT_FOUND, "no node ", in_quotes(*node),
                  " answers; see 'space-admin nodes'");
  }
  return print(report(actors, given.as_json));
}

exit_status actor_main(cli::command_line& line, const options& given) {
  std::string typed;
  line.argument("ID", typed, actor_help);
  SPACE_TRY(line.parse());

  const pb::Trees trees = SPACE_TRY(SPACE_TRY(node_link::open(given)).trees());
  return print(report_in_full(SPACE_TRY(find_actor(trees, typed)), given.as_json));
}

exit_status stop_main(cli::command_line& line, const options& given) {
  std::string typed;
  line.argument("ID", typed, actor_help);
  SPACE_TRY(line.parse());

  const node_link link = SPACE_TRY(node_link::open(given));
  const pb::Trees trees = SPACE_TRY(link.trees());
  const placed_actor victim = SPACE_TRY(find_actor(trees, typed));
  if (victim.parent == 0)
    return fail(code::INVALID, "the root has no supervisor; signal spaced instead");
  pb::StopActor request;
  request.set_id(victim.status->id());
  request.set_node(victim.node);
  SPACE_TRY(link.send(request));
  SPACE_TRY(await_death(link, victim.address()));
  return 0;
}

exit_status tail_main(cli::command_line& line, const options& given) {
  SPACE_TRY(line.parse());

  exit_status printed = 0;
  const auto show = [&](const pb::Event& event) {
    if (event.has_started()) remark("listening for events");
    if (event.has_notice()) remark(event.notice());
    if (event.has_lifecycle()) printed = print(report(event.lifecycle(), given.as_json));
    return printed == 0;
  };
  const result<> ended = SPACE_TRY(node_link::open(given)).follow(show);
  if (!ended) return within(ended.error(), "no more events");
  return printed;
}

}  // namespace space::admin
