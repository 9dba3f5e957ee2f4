#include "runtime/launcher/sandbox_mounts.hpp"

#include <sys/stat.h>

#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"

namespace space::launcher {
namespace {

using kind = planned_mount::kind;

// Readable by anyone, and about the host. What only root may read is closed already.
constexpr std::array host_details{"cmdline", "bootconfig", "interrupts", "sched_debug",
                                  "acpi",    "asound",     "scsi"};

const std::vector<planned_mount>& masks() {
  static const auto planned = [] {
    std::vector<planned_mount> found;
    for (const char* name : host_details) {
      struct stat status{};
      if (::stat(concat("/proc/", name).c_str(), &status) != 0) continue;
      found.push_back({kind::bind, concat("proc/", name),
                       S_ISDIR(status.st_mode) ? staging::empty_folder : staging::empty_file});
    }
    return found;
  }();
  return planned;
}

result<os::unique_fd> make_mount(const planned_mount& planned, int root) {
  if (planned.what == kind::bind) return os::clone_mount(AT_FDCWD, planned.source);
  if (planned.what == kind::seal_in_place) {
    auto mount = SPACE_TRY(os::clone_mount(root, planned.target));
    SPACE_TRY(os::make_read_only(mount.get()));
    return mount;
  }
  const unsigned devices = planned.source == "devpts" ? 0 : MOUNT_ATTR_NODEV;
  return os::new_mount(planned.source.c_str(), planned.options, MOUNT_ATTR_NOSUID | devices);
}

result<> attach_in_staging(int mount, const char* path) {
  const auto root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH));
  return os::attach_mount(mount, root.get(), path + 1);
}

}  // namespace

std::vector<planned_mount> plan_mounts(const std::string& id, const cgroup_tree& cgroups) {
  std::vector<planned_mount> plan{
      {kind::filesystem, "proc", "proc", {"source=proc"}},
      {kind::seal_in_place, "proc/sys"},
      {kind::bind, "dev", staging::devices},
      {kind::filesystem,
       "dev/pts",
       "devpts",
       {"source=devpts", "ptmxmode=666", "mode=620", "gid=5", "max=256"}},
      {kind::filesystem, "dev/shm", "tmpfs", {"source=shm"}},
      {kind::bind, "sys", staging::system}};
  plan.insert(plan.end(), masks().begin(), masks().end());
  // Java, Go and Node size their heaps and thread pools by what they read here.
  for (const auto& view : cgroups.views()) {
    plan.push_back(
        {kind::bind, "sys/fs/cgroup/" + view.name, concat(staging::cgroups_of(view), '/', id)});
  }
  return plan;
}

result<os::unique_fd> make_overlay(const std::string& id, const pb::StartSandbox& request,
                                   int user_namespace, uid_t first_host_id) {
  const auto layers = SPACE_TRY(os::clone_mount(AT_FDCWD, staging::pool));
  SPACE_TRY(os::map_ids(layers.get(), user_namespace));
  // Before Linux 6.15, overlayfs takes only layers that are attached.
  SPACE_TRY(attach_in_staging(layers.get(), staging::layers));
  auto overlay = [&] {
    // Overlayfs works on the layers as whoever mounted it, who so needs an id on them.
    const acting_as sandbox_root(first_host_id);
    return os::new_mount("overlay",
                         storage::pool::overlay_options(
                             staging::layers, id, request.template_digest(), request.durable()),
                         MOUNT_ATTR_NODEV);
  }();
  SPACE_SYS(::umount2(staging::layers, MNT_DETACH), "detach the layers");
  return overlay;
}

result<> enter_root(int overlay, const std::vector<planned_mount>& plan) {
  SPACE_TRY(attach_in_staging(overlay, staging::new_root));
  for (const planned_mount& planned : plan) {
    const os::unique_fd mount = SPACE_TRY(make_mount(planned, overlay));
    SPACE_TRY(os::attach_mount(mount.get(), overlay, planned.target));
  }
  return os::pivot_into(overlay);
}

}  // namespace space::launcher
