#include "runtime/launcher/process_restore.hpp"

#include <sys/stat.h>
#include <sys/syscall.h>

#include "messages/guest_contract.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/criu.hpp"
#include "runtime/launcher/criu_images.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/process_status.hpp"
#include "runtime/launcher/reset_sockets.hpp"
#include "runtime/launcher/sandbox_mounts.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/units.hpp"

namespace space::launcher {
namespace {

/// Beside the images, from when they are first restored onto the volume that they were saved from.
/// That restore may have written to it.
constexpr const char* woken_mark = "woken";

/// CRIU itself works within the sandbox's cgroups, so that what it restores is charged there.
pb::Limits with_room_for_criu(pb::Limits limits) {
  limits.set_memory_bytes(limits.memory_bytes() + 256 * mebibyte);
  limits.set_processes(2 * limits.processes() + 16);
  limits.clear_millicpus();
  return limits;
}

class restoration {
 public:
  restoration(const host& here, const std::string& id, const pb::StartSandbox& request)
      : here_(here),
        id_(id),
        request_(request),
        first_host_id_(first_id_of(here.first_id, request.id_range())) {}

  result<> run() {
    const auto images = SPACE_TRY(here_.files.processes().find(request_.processes_from()));
    const pb::criu::Manifest manifest = SPACE_TRY(read_manifest(images.get()));
    if (!request_.is_fresh_clone()) SPACE_TRY(os::replace_file(images.get(), woken_mark, "", 0600));
    criu_run criu = SPACE_TRY(criu_run::prepare(here_, images.get(), first_host_id_));
    criu.options.set_rst_sibling(true);  // A child of this lane, like any guest.
    criu.options.set_network_lock(manifest.network_lock());
    SPACE_TRY(criu.add_file(id_maps_name, id_maps_image(manifest, first_host_id_)));
    SPACE_TRY(add_cgroups(criu, manifest));
    SPACE_TRY(add_mounts(criu, images.get()));

    result<> restored = criu.run(pb::criu::RESTORE, [&](const pb::criu::Stage& stage) {
      if (stage.name() == "setup-namespaces") return set_up_network(stage.pid());
      if (stage.name() == "post-restore") return finish(stage.pid());
      if (stage.name() != "pre-resume" || manifest.reset_sockets().empty()) return result<>();
      return in_network_of(here_, guest_.get(), [&] {
        return reset_sockets_again(here_.cgroups.work_processes(id_), manifest);
      });
    });
    if (restored) restored = limit_with_room_for(0);
    if (!restored && guest_) std::ignore = kill_and_wait(guest_.get());
    return restored;
  }

 private:
  result<> add_cgroups(criu_run& criu, const pb::criu::Manifest& manifest) const {
    auto doors = SPACE_TRY(here_.cgroups.doors_to_work(id_));
    if (std::cmp_not_equal(doors.size(), manifest.cgroup_doors_size()))
      return fail(code::UNSUPPORTED, "they were saved under another layout of cgroups");
    for (int door = 0; door < manifest.cgroup_doors_size(); ++door)
      criu.replace_file(manifest.cgroup_doors(door), std::move(doors[door]));
    SPACE_TRY(here_.cgroups.set_limits(id_, with_room_for_criu(request_.limits())));
    criu.start_in(SPACE_TRY(here_.cgroups.doors_to_work(id_)));
    return {};
  }

  result<> add_mounts(criu_run& criu, int images) {
    // The overlay needs a user namespace only for its map, and before CRIU has made the real one.
    confined_child mapped([](os::unique_fd /*root*/) { return std::string(); }, true);
    SPACE_TRY(mapped.start(first_host_id_));
    criu.options.set_root(SPACE_TRY(criu.add_mount(
        SPACE_TRY(make_overlay(id_, request_, mapped.user_namespace(), first_host_id_)))));

    // A user namespace may mount /proc only where it can see a whole one.
    SPACE_TRY(
        criu.add_mount(SPACE_TRY(os::new_mount("proc", {}, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV))));

    // It has the guest that was saved, which CRIU can open only while the sandbox's root owns it.
    staging::own_devices devices = SPACE_TRY(staging::make_devices(
        SPACE_TRY(storage::read_program(images, storage::process_store::guest_name))));
    program_ = std::move(devices.guest);
    SPACE_TRY(give_program_to(first_host_id_));
    for (const planned_mount& each : plan_borrowed_mounts(id_, here_.cgroups)) {
      os::unique_fd mount = each.source == staging::devices
                                ? std::exchange(devices.mount, os::unique_fd())
                                : SPACE_FD(::open_tree(AT_FDCWD, each.source.c_str(),
                                                       OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC),
                                           "bind ", each.source);
      criu.options.add_external(
          concat("mnt[", each.target, "]:", SPACE_TRY(criu.add_mount(std::move(mount)))));
    }
    return {};
  }

  result<> give_program_to(uid_t owner) const {
    SPACE_SYS(::fchown(program_.get(), owner, owner), "hand over the guest's program");
    return {};
  }

  result<> set_up_network(pid_t guest) {
    guest_ = SPACE_FD(::syscall(SYS_pidfd_open, guest, 0), "find the restored guest");
    return in_network_of(here_, guest_.get(),
                         [&] { return os::divert_network(here_.confinement); });
  }

  /// Every process is there, and none has run yet.
  result<> finish(pid_t guest) {
    SPACE_TRY(give_program_to(0));
    const auto outbound =
        SPACE_FD(::syscall(SYS_pidfd_getfd, guest_.get(), guest_contract::outbound_fd, 0),
                 "reach the guest's listener");
    SPACE_TRY(os::tune_outbound(outbound.get()));  // CRIU does not keep these options.
    SPACE_TRY(replace_machine_id(guest_.get(), request_.machine_id(), first_host_id_));
    SPACE_TRY(pass_through(SPACE_TRY(here_.cgroups.doors_to_guest(id_)), guest));
    // Its pages stay charged where they were restored. Only its logs make them worth counting.
    constexpr uint64_t without_logs = 2 * mebibyte;
    if (const uint64_t size = process_status(guest).private_bytes(); size > without_logs)
      guest_bytes_ = size;
    constexpr uint64_t criu_bytes = 32 * mebibyte;
    return limit_with_room_for(criu_bytes);
  }

  result<> limit_with_room_for(uint64_t criu_bytes) const {
    SPACE_TRY(here_.cgroups.set_extra_memory(id_, guest_bytes_ + criu_bytes));
    return limit_sandbox(here_, id_, request_.limits(), request_.keeps_disk_limit());
  }

  const host& here_;
  const std::string& id_;
  const pb::StartSandbox& request_;
  const uid_t first_host_id_;
  os::unique_fd program_;
  os::unique_fd guest_;
  uint64_t guest_bytes_ = 0;
};

}  // namespace

result<> match_volume_to(const host& here, const std::string& id, const std::string& snapshot) {
  const auto images = SPACE_TRY(here.files.processes().find(snapshot));
  if (!os::exists(images.get(), woken_mark) &&
      !SPACE_TRY(read_manifest(images.get())).has_spare_links())
    return {};
  SPACE_TRY(here.files.revert_volume(id, snapshot));
  return here.files.reopen_volume(id);
}

result<> restore_processes(const host& here, const std::string& id,
                           const pb::StartSandbox& request) {
  const result<> restored = restoration(here, id, request).run();
  return restored ? restored : within(restored.error(), "restore the processes");
}

}  // namespace space::launcher
