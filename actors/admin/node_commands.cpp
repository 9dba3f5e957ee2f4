#include "actors/admin/commands.hpp"
#include "actors/admin/node_link.hpp"
#include "actors/admin/reports.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

/// Parses a line whose one argument is a node.
template <class Request>
result<Request> request_about_node(cli::command_line& line) {
  std::string node;
  line.argument("NODE", node, "A name from 'nodes'");
  SPACE_TRY(line.parse());
  Request request;
  request.set_node(SPACE_TRY(cli::parse_id(node, "the node's name")));
  return request;
}

template <class Request>
exit_status change_node(cli::command_line& line, const options& given) {
  const auto request = SPACE_TRY(request_about_node<Request>(line));
  SPACE_TRY(SPACE_TRY(node_link::open(given)).ask(request));
  return 0;
}

result<uint32_t> parse_pool_size(std::string_view text) {
  if (const auto size = to_number<uint32_t>(text)) return *size;
  return fail(code::INVALID, in_quotes(text), " is not a number of sandboxes");
}

exit_status show_pools(pb::GetPools request, const std::optional<std::string>& node,
                       const options& given) {
  if (node) request.set_node(SPACE_TRY(cli::parse_id(*node, "the node's name")));
  return print(report(SPACE_TRY(SPACE_TRY(node_link::open(given)).ask(request)), given.as_json));
}

}  // namespace

exit_status nodes_main(cli::command_line& line, const options& given) {
  SPACE_TRY(line.parse());
  return print(report(SPACE_TRY(SPACE_TRY(node_link::open(given)).nodes()), given.as_json));
}

exit_status pools_main(cli::command_line& line, const options& given) {
  std::optional<std::string> node;
  line.optional_argument("NODE", node, "Only this node's");
  SPACE_TRY(line.parse());
  return show_pools({}, node, given);
}

exit_status resize_main(cli::command_line& line, const options& given) {
  std::string least, most;
  std::optional<std::string> node;
  line.argument("MIN", least, "As warm_pool.min");
  line.argument("MAX", most, "As warm_pool.max; 0 turns the pools off");
  line.optional_argument("NODE", node, "Only on this node");
  SPACE_TRY(line.parse());
  pb::GetPools request;
  pb::GetPools::Sizes& sizes = *request.mutable_resize();
  sizes.set_least(SPACE_TRY(parse_pool_size(least)));
  sizes.set_most(SPACE_TRY(parse_pool_size(most)));
  if (sizes.least() > sizes.most()) return line.misuse("MIN is more than MAX");
  return show_pools(request, node, given);
}

exit_status drain_main(cli::command_line& line, const options& given) {
  bool files_only = false;
  line.flag("--files-only", files_only, "End the sessions' processes, rather than move them");
  auto request = SPACE_TRY(request_about_node<pb::Drain>(line));
  request.set_files_only(files_only);

  const node_link link = SPACE_TRY(node_link::open(given));
  for (;;) {
    const pb::DrainProgress progress = SPACE_TRY(link.ask(request));
    if (progress.moves().empty()) break;
    for (const auto& move : progress.moves()) {
      if (!move.problem().empty()) request.add_skip(move.session());
      std::ignore = print(report(move, given.as_json));  // It goes on without a reader.
    }
  }
  if (request.skip().empty()) return 0;
  return fail(code::WRONG_STATE, request.skip_size(), " of the sessions of ", request.node(),
              " did not move; it takes no new ones until 'undrain'");
}

exit_status undrain_main(cli::command_line& line, const options& given) {
  return change_node<pb::Undrain>(line, given);
}

exit_status forget_main(cli::command_line& line, const options& given) {
  return change_node<pb::ForgetNode>(line, given);
}

}  // namespace space::admin
