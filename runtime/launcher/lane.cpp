#include "runtime/launcher/lane.hpp"

#include <sched.h>

#include "messages/frame.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/launcher/templates.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

struct answer {
  pb::LauncherReply reply;
  os::unique_fd socket;
};

result<> carry_out(const host& here, const os::packet& received, answer& out) {
  using enum pb::LauncherRequest::KindCase;
  const auto request = SPACE_TRY(parse<pb::LauncherRequest>(received.data));
  const std::string& subject = request.subject();
  // It becomes a path, and spaced is not trusted with those.
  if (!is_hex(subject) && !request.has_list() && !request.has_measure_storage()) {
    return fail(code::INVALID, "a bad sandbox id or template digest");
  }
  switch (request.kind_case()) {
    case kStart:
      out.socket = SPACE_TRY(start_sandbox(here, subject, request.start()));
      return {};
    case kConnect:
      out.socket = SPACE_TRY(connect_to_guest(here, subject));
      return {};
    case kSetLimits:
      return limit_sandbox(here, subject, request.set_limits());
    case kFreeze:
      return here.cgroups.freeze(subject, request.freeze());
    case kStop:
      return stop_sandbox(here, subject);
    case kDestroy:
      return destroy_sandbox(here, subject);
    case kList:
      for (auto& found : SPACE_TRY(list_sandboxes(here)))
        *out.reply.add_sandboxes() = std::move(found);
      for (auto& name : SPACE_TRY(os::list_folder(here.files.templates())))
        out.reply.add_templates(name);
      return {};
    case kUnpackTemplate:
      if (received.descriptors.empty()) break;
      *out.reply.mutable_unpacked() = SPACE_TRY(
          unpack_draft(here, subject, request.unpack_template(), received.descriptors[0].get()));
      return {};
    case kPublishTemplate:
      return publish_draft(here, subject, request.publish_template());
    case kDeleteTemplate:
      return storage::delete_subvolume(here.files.templates(), subject);
    case kMeasureStorage:
      *out.reply.mutable_storage() = SPACE_TRY(here.files.use());
      return {};
    case KIND_NOT_SET:
      break;
  }
  return fail(code::INVALID, "a malformed request to the launcher");
}

}  // namespace

result<> serve_lane(const host& here, int socket) {
  SPACE_SYS(::unshare(CLONE_NEWNS), "create a mount namespace");  // For its own staging points.
  for (;;) {
    answer out;
    if (const auto done = carry_out(here, SPACE_TRY(os::receive_packet(socket)), out); !done) {
      *out.reply.mutable_error() = to_reply(done.error()).error();
    }
    const std::array attached{out.socket.get()};
    SPACE_TRY(os::send_packet(socket, out.reply.SerializeAsString(),
                              std::span(attached).first(out.socket ? 1 : 0)));
  }
}

}  // namespace space::launcher
