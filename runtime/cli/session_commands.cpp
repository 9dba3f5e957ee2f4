// The subcommands for sessions that exist: ls, inspect and rm.
#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

result<pb::ListSessions> label_filter(const std::vector<std::string>& labels) {
  pb::ListSessions filter;
  *filter.mutable_labels() = SPACE_TRY(parse_labels(labels));
  return filter;
}

exit_status remove_matching(client& node, const pb::ListSessions& filter) {
  std::vector<std::string> ids;
  const pb::SessionList matches = SPACE_TRY(node.list(filter));
  for (const pb::Session& session : matches.sessions()) ids.push_back(session.id());
  return try_each(ids, [&node](const std::string& id) {
    const result<> removed = node.remove(id);
    const bool ended_meanwhile = !removed && removed.error().code == code::NOT_FOUND;
    return ended_meanwhile ? result<>() : removed;
  });
}

}  // namespace

exit_status ls_main(const invocation& call) {
  command_line line(call, "[OPTIONS]",
                    "space ls\n"
                    "space ls --label job=42 --json");
  std::vector<std::string> labels;
  line.option("--label", "KEY=VALUE", labels, "Only sessions that have every label given");
  listing output(line);
  SPACE_TRY(line.parse());
  const pb::ListSessions filter = SPACE_TRY(label_filter(labels));

  client node = SPACE_TRY(client::connect());
  return output.print_all(SPACE_TRY(node.list(filter)).sessions(), session_table);
}

exit_status inspect_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID",
                    "space inspect dev\n"
                    "space inspect --json dev | jq .usage");
  session_argument id(line);
  listing output(line);
  SPACE_TRY(line.parse());
  const std::string session = SPACE_TRY(id.value());

  client node = SPACE_TRY(client::connect());
  return output.print_one(SPACE_TRY(node.inspect(session)), session_details);
}

exit_status rm_main(const invocation& call) {
  command_line line(call, "ID|SNAPSHOT... | --label KEY=VALUE",
                    "space rm dev    # Snapshots that you took of it stay\n"
                    "space rm snap-0123456789ab\n"
                    "space rm --label job=42");
  std::vector<std::string> words;
  std::vector<std::string> labels;
  line.more_arguments(words);
  line.option("--label", "KEY=VALUE", labels, "Every session that has every label given");
  SPACE_TRY(line.parse());
  const std::vector<std::string> ids = split_names(words);
  if (ids.empty() == labels.empty()) return line.misuse("give either ids or --label");
  const pb::ListSessions filter = SPACE_TRY(label_filter(labels));

  client node = SPACE_TRY(client::connect());
  if (ids.empty()) return remove_matching(node, filter);
  return try_each(ids, [&node](const std::string& id) {
    return is_snapshot_id(id) ? node.remove_snapshot(lower_case(id)) : node.remove(id);
  });
}

}  // namespace space::cli
