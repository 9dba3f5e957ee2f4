#include "messages/ids.hpp"
#include "runtime/client/session_file.hpp"
#include "runtime/client/snapshot_stream.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<pb::Session> settings_of(client& node, const std::string& source) {
  if (!lower_case(trim(source)).starts_with(snapshot_prefix)) return node.inspect(source);
  // They come at the end of a read, and the shortest compares the snapshot with itself.
  pb::ReadSnapshot request = read_request(source, pb::ReadSnapshot::CHANGES);
  request.set_since(source);
  const auto discard = [](std::string_view) { return result<>(); };
  return SPACE_TRY(stream_snapshot(node, request, discard)).settings();
}

}  // namespace

result<pb::Template> save_template(client& node, const std::string& name, const std::string& source,
                                   const pb::Startup& startup, const progress& on_progress) {
  layer_feed feed = feed_tree(0, [&](const archive::sink& output) -> result<> {
    SPACE_TRY(stream_snapshot(node, read_request(source, pb::ReadSnapshot::WHOLE), output));
    return {};
  });
  feed.request.set_name(name);
  *feed.request.mutable_defaults() = SPACE_TRY(settings_of(node, source)).defaults();
  if (!startup.command().empty()) *feed.request.mutable_startup() = startup;
  return send_template(node, feed, on_progress);
}

}  // namespace space
