#include "runtime/machine/inner_sandbox.hpp"

#include "runtime/os/mounts.hpp"  // Before the kernel's headers, which it would clash with.

#include <linux/random.h>
#include <sys/ioctl.h>

#include "messages/frame.hpp"
#include "runtime/launcher/diversion.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/launcher/snapshots.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/machine/boot.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::machine {
namespace {

// Part of the stored format: the name of the volume, and of the template beneath it.
const std::string only = "0";
constexpr uid_t first_id = 0x7000'0000;
constexpr const char* template_disk = "/dev/vda";
constexpr const char* own_disk = "/dev/vdb";
constexpr const char* second_disk = "/dev/vdc";

result<os::unique_fd> mount_pool(const char* disk, const char* option) {
  return os::new_mount("btrfs", {concat("source=", disk), option},
                       MOUNT_ATTR_NOATIME | MOUNT_ATTR_NODEV);
}

result<os::unique_fd> mount_template() {
  const std::string path = "/templates/" + only;
  SPACE_TRY(os::make_folder(AT_FDCWD, "/templates"));
  SPACE_SYS(::mount("tmpfs", "/templates", "tmpfs", 0, nullptr), "mount /templates");
  SPACE_TRY(os::make_folder(AT_FDCWD, path));
  SPACE_SYS(::mount(template_disk, path.c_str(), "erofs", MS_RDONLY | MS_NODEV, nullptr),
            "mount the template");
  return os::clone_mount(AT_FDCWD, "/templates");
}

result<> set_clock(int64_t unix_ms) {
  const timespec now{unix_ms / 1000, unix_ms % 1000 * 1'000'000};
  SPACE_SYS(::clock_settime(CLOCK_REALTIME, &now), "set the clock");
  return {};
}

}  // namespace

result<std::unique_ptr<inner_sandbox>> inner_sandbox::open() {
  auto made = std::make_unique<inner_sandbox>();
  const auto root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY));
  made->cgroups_ = SPACE_TRY(launcher::cgroup_tree::open(root.get(), ""));
  made->entropy_ = SPACE_TRY(os::open_at(AT_FDCWD, "/dev/urandom", O_WRONLY));
  made->confinement_ = launcher::plan_confinement();
  return made;
}

// Not before, so that a machine which was saved until now can be restored with any disks.
result<> inner_sandbox::attach_disks(bool with_second) {
  if (here_) return {};
  SPACE_TRY(load_modules("/disk-modules"));
  auto pool = SPACE_TRY(storage::pool::on_mounts(SPACE_TRY(mount_pool(own_disk, "commit=5")),
                                                 SPACE_TRY(mount_template())));
  if (with_second) second_disk_ = SPACE_TRY(mount_pool(second_disk, "subvol=volumes/0"));
  here_.emplace(launcher::host{first_id, cgroups_, std::move(pool), confinement_,
                               SPACE_TRY(os::open_at(AT_FDCWD, "/proc/self/ns/net", O_RDONLY))});
  return launcher::staging::enter(here_->files, cgroups_, "/space-guest");
}

result<pb::MachineReply> inner_sandbox::carry_out(const pb::MachineRequest& request) {
  using enum pb::MachineRequest::KindCase;
  pb::MachineReply reply;
  if (!here_ && !request.has_wake() && !request.has_set_clock())
    return fail(code::SANDBOX_LOST, "its machine never finished starting");
  switch (request.kind_case()) {
    case kWake:
      SPACE_TRY(wake(request.wake()));
      break;
    case kSetLimits:
      SPACE_TRY(set_limits(request.set_limits()));
      break;
    case kFreeze:
      reply.set_was_frozen(cgroups_.is_frozen(only));
      SPACE_TRY(cgroups_.freeze(only, request.freeze()));
      break;
    case kSync: {
      const auto volume =
          SPACE_TRY(os::open_at(here_->files.volumes(), only, O_RDONLY | O_DIRECTORY));
      SPACE_SYS(::syncfs(volume.get()), "flush the machine's disk");
      reply.mutable_facts()->set_generation(SPACE_TRY(storage::last_generation(volume.get())));
      reply.mutable_facts()->set_disk_bytes(SPACE_TRY(storage::quota_use_of(volume.get())).bytes);
      break;
    }
    case kSurvey:
      *reply.mutable_survey() = SPACE_TRY(launcher::survey_files(*here_, only, request.survey()));
      break;
    case kFindActivity:
      *reply.mutable_activity() = cgroups_.find_activity(only);
      break;
    case kSetClock:
      SPACE_TRY(set_clock(request.set_clock()));
      break;
    case kAwaitReader:
      SPACE_TRY(await_reader());
      break;
    default:
      return fail(code::UNSUPPORTED, "this sandbox's machine is too old for that request");
  }
  return reply;
}

// A restored machine mostly has them already, and a new quota costs a transaction.
result<> inner_sandbox::set_limits(const pb::Limits& limits) {
  if (std::exchange(limits_, "") != limits.SerializeAsString())
    SPACE_TRY(launcher::limit_sandbox(*here_, only, limits));
  limits_ = limits.SerializeAsString();
  return {};
}

result<> inner_sandbox::wake(const pb::WakeMachine& request) {
  const int bits = static_cast<int>(request.entropy().size() * 8);
  SPACE_TRY(os::write_all(entropy_.get(), request.entropy()));
  SPACE_SYS(::ioctl(entropy_.get(), RNDADDTOENTCNT, &bits), "credit entropy");
  SPACE_SYS(::ioctl(entropy_.get(), RNDRESEEDCRNG), "reseed the kernel's generator");
  if (!has_started_) {
    SPACE_TRY(attach_disks(false));
    pb::StartSandbox order;
    order.set_template_digest(only);
    *order.mutable_limits() = request.limits();
    order.set_id_range(launcher::first_sandbox_range);
    order.set_durable(true);
    order.set_has_files(os::exists(here_->files.volumes(), only));
    SPACE_TRY(launcher::start_sandbox(*here_, only, order));
    has_started_ = true;
  }
  SPACE_TRY(set_limits(request.limits()));
  if (std::exchange(machine_id_, request.machine_id()) != request.machine_id() &&
      !machine_id_.empty())
    SPACE_TRY(launcher::identify_sandbox(*here_, only, machine_id_));
  return cgroups_.freeze(only, false);
}

result<os::unique_fd> inner_sandbox::connect() const {
  if (!here_) return fail(code::SANDBOX_LOST, "its machine never finished starting");
  return launcher::connect_to_guest(*here_, only);
}

// The disks are copies, made for this.
result<os::unique_fd> inner_sandbox::start_reader(pb::ReadFiles request) {
  const std::string newer = "1";
  const std::string older = "2";
  SPACE_TRY(attach_disks(!request.since().empty()));
  SPACE_TRY(here_->files.snapshot_volume(only, newer));
  request.set_template_digest(only);
  request.set_since(second_disk_ ? older : "");
  if (second_disk_) {
    SPACE_TRY(os::make_folder(here_->files.snapshots(), older));
    SPACE_TRY(os::attach_mount(second_disk_.get(), here_->files.snapshots(), older));
  }
  os::socket_pair output = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
  os::socket_pair report = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  if (SPACE_SYS(::fork(), "start the reader") == 0) {
    output.ours.reset();
    const result<> done = launcher::read_files(*here_, newer, request, output.theirs.get());
    std::ignore = os::send_packet(
        report.theirs.get(), (done ? done_reply() : to_reply(done.error())).SerializeAsString());
    ::_exit(0);
  }
  reader_report_ = std::move(report.ours);
  return std::move(output.ours);
}

result<> inner_sandbox::await_reader() {
  const auto reply =
      SPACE_TRY(parse<pb::Reply>(SPACE_TRY(os::receive_packet(reader_report_.get())).data));
  return reply.has_error() ? failure(to_error(reply.error())) : result<>();
}

uint64_t inner_sandbox::oom_kills() const { return cgroups_.oom_kills(only); }

pb::Usage inner_sandbox::measure() const {
  pb::Usage usage = cgroups_.measure(only);
  usage.set_peak_memory_bytes(cgroups_.peak_memory(only));
  usage.set_oom_kills(oom_kills());
  return usage;
}

}  // namespace space::machine
