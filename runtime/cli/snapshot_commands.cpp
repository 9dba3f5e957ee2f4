// The subcommands that make and use snapshots: snapshot, branch, rollback and history.
#include <unistd.h>

#include "runtime/cli/history_tree.hpp"
#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {

exit_status snapshot_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID",
                    "good=$(space snapshot dev)    # Kept until 'space rm $good'\n"
                    "space snapshot --files-only dev");
  session_argument id(line);
  bool files_only = false;
  line.flag("--files-only", files_only, "Leave running processes out of it; they go on");
  SPACE_TRY(line.parse());
  pb::TakeSnapshot request;
  request.set_session(SPACE_TRY(id.value()));
  request.set_files_only(files_only);

  client node = SPACE_TRY(client::connect());
  return print(SPACE_TRY(node.snapshot(request)).id() + '\n');
}

exit_status branch_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID|SNAPSHOT",
                    "copy=$(space branch dev)\n"
                    "space branch snap-0123456789ab\n"
                    "for id in $(space branch -n 3 dev); do space exec $id -- make test; done");
  source_argument source(line);
  std::optional<std::string> count;
  bool files_only = false;
  line.option("-n,--count", "N", count, "How many; all are made or none (default: 1)");
  line.flag("--files-only", files_only, "Leave running processes out of the branches");
  backend_option backend(line, "Move the files to another backend (default: the source's)");
  std::optional<std::string> on_node;
  line.option("--node", "NAME", on_node, node_help);
  SPACE_TRY(line.parse());
  pb::Branch request;
  request.set_source(SPACE_TRY(source.value()));
  request.set_count(SPACE_TRY(for_option("-n", parse_count_limit(count.value_or("1")))));
  if (on_node) request.set_node(SPACE_TRY(parse_name(*on_node, "--node")));
  request.set_backend(SPACE_TRY(backend.value()));
  request.set_files_only(files_only);

  client node = SPACE_TRY(client::connect());
  const pb::SessionList branches = SPACE_TRY(node.branch(request));
  std::string lines;
  for (const pb::Session& branch : branches.sessions()) lines += branch.id() + '\n';
  return print(lines);
}

exit_status rollback_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID SNAPSHOT",
                    "good=$(space snapshot dev)\n"
                    "undo=$(space rollback dev $good)    # A snapshot of what it replaced\n"
                    "space rollback dev $undo");
  session_argument id(line);
  std::string snapshot;
  bool files_only = false;
  line.argument("SNAPSHOT", snapshot, "A snapshot's id, from 'snapshot' or 'history'");
  line.flag("--files-only", files_only, "End its running processes; undoing restores only files");
  SPACE_TRY(line.parse());
  pb::Rollback request;
  request.set_session(SPACE_TRY(id.value()));
  request.set_snapshot(SPACE_TRY(parse_snapshot_id(snapshot)));
  request.set_files_only(files_only);

  client node = SPACE_TRY(client::connect());
  const std::string undo = SPACE_TRY(node.rollback(request)).id();
  if (::isatty(STDOUT_FILENO) == 1) say("rolled back; to undo that, roll back to this snapshot:");
  return print(undo + '\n');
}

exit_status history_main(const invocation& call) {
  command_line line(call, "[OPTIONS] [ID]",
                    "space history dev    # @ marks the snapshot that its files continue from\n"
                    "space history --json dev | jq -r 'select(.kind == \"user\").id'\n"
                    "space history");
  std::optional<std::string> id;
  line.optional_argument("ID", id, "A session's id or name (default: all your snapshots)");
  listing output(line);
  SPACE_TRY(line.parse());
  const std::string session = id ? SPACE_TRY(parse_session_id(*id)) : "";

  client node = SPACE_TRY(client::connect());
  const pb::SnapshotList history = SPACE_TRY(node.snapshots(session));
  return print(output.as_json() ? json_lines(history) : render(history_tree(history)));
}

}  // namespace space::cli
