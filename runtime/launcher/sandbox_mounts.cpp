#include "runtime/launcher/sandbox_mounts.hpp"

#include <sched.h>
#include <sys/stat.h>

#include <filesystem>

#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/subvolumes.hpp"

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

planned_mount planned_machine_id(const std::string& id) {
  return {kind::text, "etc/machine-id", id + '\n'};
}

/// The text lives in a nameless file of /dev/shm, so no snapshot or diff has it.
result<> show_text(const planned_mount& planned, int root) {
  const auto target =
      os::open_at(root, planned.target, O_PATH, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
  struct stat status{};
  if (!target || ::fstat(target->get(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const std::string path = "dev/shm/" + random_hex(16);
  const auto file = SPACE_TRY(os::open_at(root, path, O_WRONLY | O_CREAT | O_EXCL, 0444));
  SPACE_TRY(os::write_all(file.get(), planned.source));
  SPACE_TRY(os::attach_mount(SPACE_TRY(os::clone_mount(root, path)).get(), root, planned.target));
  SPACE_SYS(::unlinkat(root, path.c_str(), 0), "remove ", path);
  return {};
}

/// Undoes `show_text`, if it was done. Leaves the caller in the file's folder.
void hide_text(const planned_mount& planned, int root) {
  const std::filesystem::path path = planned.target;
  const auto folder =
      os::open_at(root, path.parent_path(), O_PATH, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
  if (folder && ::fchdir(folder->get()) == 0)
    ::umount2(path.filename().c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
}

result<> show_machine_id(int root, const std::string& machine_id, uid_t first_host_id) {
  if (machine_id.empty()) return {};
  const acting_as sandbox_root(first_host_id);
  return show_text(planned_machine_id(machine_id), root);
}

result<> move_into(int overlay, const std::string& machine_id, uid_t first_host_id) {
  const auto old_root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH));
  SPACE_TRY(os::attach_mount(overlay, old_root.get(), "."));
  for (const char* folder : {"proc", "dev", "sys"}) {
    const auto mount =
        SPACE_TRY(os::open_at(old_root.get(), folder, O_PATH, 0, RESOLVE_NO_SYMLINKS));
    SPACE_TRY(os::attach_mount(mount.get(), overlay, folder));
  }
  SPACE_TRY(show_machine_id(overlay, machine_id, first_host_id));
  return os::pivot_into(overlay);
}

/// Calls `make` with the pool at staging::layers, and its files under the ids of a user namespace.
result<os::unique_fd> with_layers(int user_namespace, uid_t first_host_id,
                                  const std::function<result<os::unique_fd>()>& make) {
  const auto layers = SPACE_TRY(os::clone_mount(AT_FDCWD, staging::pool));
  SPACE_TRY(os::map_ids(layers.get(), user_namespace));
  // Before Linux 6.15, overlayfs takes only layers that are attached.
  SPACE_TRY(attach_in_staging(layers.get(), staging::layers));
  auto made = [&] {
    // Overlayfs works on the layers as whoever mounted it, who so needs an id on them.
    const acting_as sandbox_root(first_host_id);
    return make();
  }();
  SPACE_SYS(::umount2(staging::layers, MNT_DETACH), "detach the layers");
  return made;
}

/// An empty `snapshot` is the bare template.
result<> attach_side(int root, const char* name, const std::string& snapshot,
                     const std::string& digest) {
  const auto side = SPACE_TRY(
      snapshot.empty() ? os::clone_mount(AT_FDCWD, concat(staging::layers, "/templates/", digest))
                       : os::new_mount("overlay",
                                       storage::pool::snapshot_overlay_options(staging::layers,
                                                                               snapshot, digest),
                                       MOUNT_ATTR_NODEV));
  SPACE_TRY(os::make_folder(root, name));
  return os::attach_mount(side.get(), root, name);
}

}  // namespace

std::vector<planned_mount> plan_mounts(const std::string& id, const std::string& machine_id,
                                       const cgroup_tree& cgroups) {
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
  if (!machine_id.empty()) plan.push_back(planned_machine_id(machine_id));
  // Java, Go and Node size their heaps and thread pools by what they read here.
  for (const auto& view : cgroups.views()) {
    plan.push_back(
        {kind::bind, "sys/fs/cgroup/" + view.name, concat(staging::cgroups_of(view), '/', id)});
  }
  return plan;
}

std::vector<planned_mount> plan_borrowed_mounts(const std::string& id, const cgroup_tree& cgroups) {
  std::vector<planned_mount> plan = plan_mounts(id, "", cgroups);
  std::erase_if(plan, [](const planned_mount& each) { return each.what != kind::bind; });
  plan.push_back({kind::bind, concat("sys/", staging::cpu_topology),
                  concat(staging::system, '/', staging::cpu_topology)});
  for (planned_mount& each : plan) {
    if (each.target.ends_with('/')) each.target.pop_back();
  }
  return plan;
}

result<os::unique_fd> make_overlay(const std::string& id, const pb::StartSandbox& request,
                                   int user_namespace, uid_t first_host_id) {
  const auto mount = [&] {
    return os::new_mount(
        "overlay",
        storage::pool::overlay_options(staging::layers, id, request.template_digest(),
                                       request.durable()),
        MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME);  // Reading is no change to snapshot.
  };
  const auto volume = SPACE_TRY(
      os::open_at(AT_FDCWD, concat(staging::pool, "/volumes/", id), O_RDONLY | O_DIRECTORY));
  // Where the disk limit keeps overlayfs from writing to its work folder, it mounts read-only, and
  // the session could never make room. To btrfs, the largest limit means none.
  const uint64_t limit = SPACE_TRY(storage::limit_of(volume.get()));
  if (limit > 0) SPACE_TRY(storage::limit_subvolume(volume.get(), UINT64_MAX));
  auto overlay = with_layers(user_namespace, first_host_id, mount);
  if (!overlay && overlay.error().system_error == EIO) {
    // After any failed write-back in the pool, no volatile mount works until a sync has seen it.
    ::syncfs(volume.get());
    overlay = with_layers(user_namespace, first_host_id, mount);
  }
  if (limit > 0) SPACE_TRY(storage::limit_subvolume(volume.get(), limit));
  return overlay;
}

result<os::unique_fd> make_comparison(const std::string& snapshot, const pb::ReadFiles& request,
                                      int user_namespace, uid_t first_host_id) {
  return with_layers(user_namespace, first_host_id, [&]() -> result<os::unique_fd> {
    const auto root = SPACE_TRY(os::new_mount("tmpfs", {}, 0));
    SPACE_TRY(attach_in_staging(root.get(), staging::new_root));
    auto tree = [&]() -> result<os::unique_fd> {
      SPACE_TRY(attach_side(root.get(), "old", request.since(), request.template_digest()));
      SPACE_TRY(attach_side(root.get(), "new", snapshot, request.template_digest()));
      SPACE_TRY(os::make_read_only(root.get()));
      return os::clone_mount(AT_FDCWD, staging::new_root);
    }();
    SPACE_SYS(::umount2(staging::new_root, MNT_DETACH), "detach the comparison");
    return tree;
  });
}

result<> enter_root(int overlay, const std::vector<planned_mount>& plan) {
  SPACE_TRY(attach_in_staging(overlay, staging::new_root));
  for (const planned_mount& planned : plan) {
    if (planned.what == kind::text) {
      SPACE_TRY(show_text(planned, overlay));
      continue;
    }
    const os::unique_fd mount = SPACE_TRY(make_mount(planned, overlay));
    SPACE_TRY(os::attach_mount(mount.get(), overlay, planned.target));
  }
  return os::pivot_into(overlay);
}

result<> replace_root(int guest_pidfd, int overlay, const std::string& machine_id,
                      uid_t first_host_id) {
  return os::among_mounts_of(guest_pidfd,
                             [&] { return move_into(overlay, machine_id, first_host_id); });
}

result<> replace_machine_id(int guest_pidfd, const std::string& machine_id, uid_t first_host_id) {
  return os::among_mounts_of(guest_pidfd, [&]() -> result<> {
    const auto root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH));
    hide_text(planned_machine_id(""), root.get());
    return show_machine_id(root.get(), machine_id, first_host_id);
  });
}

result<> confine_to(os::unique_fd root, int socket, const os::confinement& plan) {
  SPACE_SYS(::dup2(socket, STDIN_FILENO), "place the socket");
  SPACE_TRY(enter_root(root.get(), {}));
  root.reset();
  ::close_range(STDOUT_FILENO, os::first_reserved_fd - 1, 0);
  return os::give_up_privileges(plan);
}

}  // namespace space::launcher
