// The tools that save, restore, copy and compare sessions.
#include "runtime/cli/describe.hpp"
#include "runtime/client/message_reader.hpp"
#include "runtime/mcp/execution.hpp"
#include "runtime/mcp/workspace.hpp"

namespace space::mcp {

result<answer> snapshot_tool(const tool_call& call) {
  pb::TakeSnapshot request;
  request.set_session(SPACE_TRY(call.session()));
  request.set_files_only(call.given.flag("files_only"));
  return answer{SPACE_TRY(call.owned.take_snapshot(call.node, request)).id()};
}

result<answer> rollback_tool(const tool_call& call) {
  pb::Rollback request;
  request.set_snapshot(SPACE_TRY(call.owned.snapshot(call.given.text("snapshot"))));
  request.set_session(SPACE_TRY(call.session()));
  request.set_files_only(call.given.flag("files_only"));
  const pb::Snapshot undo = SPACE_TRY(call.owned.roll_back(call.node, request));
  return answer{"rolled back; to undo this, roll back to " + undo.id()};
}

result<answer> branch_tool(const tool_call& call) {
  const std::string_view snapshot = call.given.text("snapshot");
  pb::Branch request;
  request.set_source(SPACE_TRY(snapshot.empty() ? call.session() : call.owned.snapshot(snapshot)));
  request.set_count(static_cast<uint32_t>(call.given.number("count", 1)));
  request.set_files_only(call.given.flag("files_only"));
  const pb::SessionList made = SPACE_TRY(call.owned.branch(call.node, request));
  answer ids;
  for (const pb::Session& each : made.sessions()) {
    ids.text += concat(ids.text.empty() ? "" : "\n", each.id());
  }
  return ids;
}

result<answer> remove_branch_tool(const tool_call& call) {
  SPACE_TRY(call.owned.remove_branch(call.node, call.given.text("session")));
  return answer{"removed"};
}

result<answer> diff_tool(const tool_call& call) {
  const bool as_patch = call.given.flag("patch");
  pb::ReadSnapshot request;
  if (const std::string_view since = call.given.text("since"); !since.empty()) {
    request.set_since(SPACE_TRY(call.owned.snapshot(since)));
  }
  request.set_source(SPACE_TRY(call.session()));
  request.set_form(as_patch ? pb::ReadSnapshot::PATCH : pb::ReadSnapshot::CHANGES);
  request.set_path(std::string(call.given.text("path")));
  if (request.path().empty()) request.set_path(as_patch ? "." : "/");

  long_output output;
  std::string notices;
  message_reader<pb::Change> reader;
  result<std::vector<pb::Change>> listed;
  command reading = SPACE_TRY(call.node.read_snapshot(request));
  reading.on_notice([&](const std::string& notice) { add_note(notices, notice); });
  SPACE_TRY(follow(call, reading, [&](const output_chunk& chunk) {
    if (as_patch) {
      output.add(chunk.data.view());
    } else if (listed = reader.feed(chunk.data.view()); listed) {
      for (const pb::Change& change : *listed) output.add(cli::text_line(change));
    }
    return listed.has_value();
  }));
  SPACE_TRY(listed);
  SPACE_TRY(reader.finish());
  if (output.size == 0) add_note(notices, "no changes");
  return answer{call.owned.outputs.abridge(std::move(output)) + notices};
}

}  // namespace space::mcp
