#include "runtime/client/snapshot_stream.hpp"

namespace space {

pb::ReadSnapshot read_request(const std::string& source, pb::ReadSnapshot::Form form) {
  pb::ReadSnapshot request;
  request.set_source(source);
  request.set_form(form);
  return request;
}

result<pb::Snapshot> stream_snapshot(client& node, const pb::ReadSnapshot& request,
                                     const archive::sink& output) {
  command reading = SPACE_TRY(node.read_snapshot(request));
  while (const std::optional<output_chunk> chunk = SPACE_TRY(reading.read())) {
    SPACE_TRY(output(chunk->data.view()));
  }
  const pb::Reply reply = reading.reply().value_or(pb::Reply());
  if (!reply.has_snapshot()) return fail(code::PROTOCOL, "the node named no snapshot");
  return reply.snapshot();
}

}  // namespace space
