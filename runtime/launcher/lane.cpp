#include "runtime/launcher/lane.hpp"

#include <sched.h>

#include "messages/frame.hpp"
#include "runtime/launcher/cargo.hpp"
#include "runtime/launcher/fence.hpp"
#include "runtime/launcher/machines.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/launcher/snapshots.hpp"
#include "runtime/launcher/templates.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

struct answer {
  pb::LauncherReply reply;
  os::unique_fd socket;
};

result<> list_everything(const host& here, pb::LauncherReply& reply) {
  const auto sandboxes = SPACE_TRY(list_sandboxes(here));
  const auto templates = SPACE_TRY(os::list_folder(here.files.templates()));
  const auto snapshots = SPACE_TRY(os::list_folder(here.files.snapshots()));
  reply.mutable_sandboxes()->Add(sandboxes.begin(), sandboxes.end());
  reply.mutable_templates()->Add(templates.begin(), templates.end());
  reply.mutable_snapshots()->Add(snapshots.begin(), snapshots.end());
  return {};
}

result<> carry_out(const host& here, const os::packet& received, answer& out) {
  using enum pb::LauncherRequest::KindCase;
  const auto request = SPACE_TRY(parse<pb::LauncherRequest>(received.data));
  const std::string& subject = request.subject();
  // It becomes a path, and spaced is not trusted with those.
  if (!is_hex(subject) && !request.has_list() && !request.has_measure_storage() &&
      !request.has_commit() && !request.has_connect_docker() && !request.has_keep_fence()) {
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
    case kSetCpuWeight:
      return here.cgroups.set_cpu_weight(subject, request.set_cpu_weight());
    case kFreeze:
      return here.cgroups.freeze(subject, request.freeze());
    case kStop:
      return stop_sandbox(here, subject);
    case kDestroy:
      return destroy_sandbox(here, subject);
    case kList:
      return list_everything(here, out.reply);
    case kUnpackTemplate:
      if (received.descriptors.empty()) break;
      *out.reply.mutable_unpacked() = SPACE_TRY(
          unpack_draft(here, subject, request.unpack_template(), received.descriptors[0].get()));
      return {};
    case kPublishTemplate:
      return publish_draft(here, subject, request.publish_template());
    case kDeleteTemplate:
      return here.files.delete_template(subject);
    case kMeasureStorage:
      *out.reply.mutable_storage() = SPACE_TRY(here.files.use());
      return {};
    case kSnapshot:
      *out.reply.mutable_snapshot() =
          SPACE_TRY(snapshot_sandbox(here, subject, request.snapshot()));
      return {};
    case kCloneSnapshot:
      if (!is_hex(request.clone_snapshot())) break;
      return here.files.clone_snapshot(request.clone_snapshot(), subject);
    case kDeleteSnapshot:
      return here.files.delete_snapshot(subject);
    case kReadFiles:
      if (received.descriptors.empty()) break;
      return read_files(here, subject, request.read_files(), received.descriptors[0].get());
    case kSurvey:
      *out.reply.mutable_survey() = SPACE_TRY(survey_files(here, subject, request.survey()));
      return {};
    case kCommit:
      return storage::commit(here.files.volumes());
    case kRefit:
      return refit_sandbox(here, subject, request.refit());
    case kFindActivity:
      *out.reply.mutable_activity() = here.cgroups.find_activity(subject);
      return {};
    case kStartMachine:
      if (received.descriptors.empty()) break;
      return start_machine(here, subject, request.start_machine(), received.descriptors[0].get());
    case kConnectMachine:
      out.socket = SPACE_TRY(connect_to_machine(here, subject, request.connect_machine()));
      return {};
    case kSaveMachineMemory:
      return save_machine_memory(here, subject);
    case kReadMachineShape:
      *out.reply.mutable_shape() = SPACE_TRY(read_machine_shape(here, subject));
      return {};
    case kConnectDocker:
      return os::among_mounts_of(here.host_mounts.get(), [&]() -> result<> {
        out.socket = SPACE_TRY(os::connect_to(here.paths.docker_socket));
        return {};
      });
    case kSend:
      if (received.descriptors.empty()) break;
      return send_cargo(here, subject, request.send(), received.descriptors[0].get());
    case kReceive:
      if (received.descriptors.empty()) break;
      *out.reply.mutable_snapshot() =
          SPACE_TRY(receive_cargo(here, subject, request.receive(), received.descriptors[0].get()));
      return {};
    case kKeepFence:
      if (received.descriptors.empty()) break;
      return keep_fence(here.cgroups, received.descriptors[0].get());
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
