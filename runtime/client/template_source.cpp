#include "runtime/client/template_source.hpp"

namespace space {

result<pb::Template> import_template(client& node, const std::string& name,
                                     const std::string& source, const pb::Defaults& overrides,
                                     const pb::Startup& startup, const progress& on_progress) {
  return import_template(node, name, SPACE_TRY(open_template_source(source)), overrides, startup,
                         on_progress);
}

result<pb::Template> import_template(client& node, const std::string& name, layer_feed feed,
                                     const pb::Defaults& overrides, const pb::Startup& startup,
                                     const progress& on_progress) {
  feed.request.set_name(name);
  feed.request.mutable_defaults()->MergeFrom(overrides);
  if (!startup.command().empty()) *feed.request.mutable_startup() = startup;
  return send_template(node, feed, on_progress);
}

result<pb::Template> send_template(client& node, const layer_feed& feed,
                                   const progress& on_progress) {
  command upload = SPACE_TRY(node.import_template(feed.request));

  uint64_t sent_bytes = 0;
  std::optional<error> refusal;
  const result<> sent = feed.send([&](std::string_view data) -> result<> {
    const result<bool> taken = upload.write(data);
    if (!taken) refusal = taken.error();
    if (!taken.value_or(false)) return fail(code::PROTOCOL, "the node stopped reading");
    if (on_progress) on_progress(sent_bytes += data.size(), feed.total_bytes);
    return {};
  });
  if (refusal) return failure(*refusal);
  SPACE_TRY(sent);

  SPACE_TRY(upload.finish());
  const pb::Reply reply = upload.reply().value_or(pb::Reply());
  if (!reply.has_template_info()) return fail(code::PROTOCOL, "the node named no template");
  return reply.template_info();
}

}  // namespace space
