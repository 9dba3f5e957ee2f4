#include "runtime/storage/pool.hpp"

#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/quota_upkeep.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::storage {
namespace {

constexpr std::string_view format_version = "1";
constexpr const char* volatile_mark = "/work/work/incompat/volatile";  // Overlayfs's, in a volume.
constexpr const char* sessions_image = "pool.img";
constexpr const char* templates_image = "templates.img";
constexpr const char* store_file = "daemon/state.db";

/// Recovery deletes the files that have no row and the rows that have no files. So to start with a
/// new pool or a new store would empty the other.
failure missing_from_state(const char* name) {
  return fail(code::NOT_FOUND, name, " is missing from the state folder; put it back, or remove ",
              "the whole folder to start anew");
}

result<disk_image> open_image(int folder, const std::string& name, uint64_t headroom) {
  auto image = disk_image::open(folder, name, headroom);
  if (!image) return within(image.error(), name);
  return image;
}

result<> check_or_write_format(int root) {
  if (!os::exists(root, "format")) {
    SPACE_TRY(enable_quotas(root));
    for (const char* folder : {"volumes", "snapshots", "spares", "trash", "templates"}) {
      SPACE_TRY(os::make_folder(root, folder, 0700));
    }
    return os::replace_file(root, "format", concat(format_version, '\n'), 0600);
  }
  const std::string found = SPACE_TRY(os::read_file(root, "format"));
  if (trim(found) == format_version) return {};
  return fail(code::UNSUPPORTED, "pool.img has format ", in_quotes(trim(found)),
              ", from a newer spaced; this one reads format ", format_version);
}

result<> empty_bin(int root, const std::string& bin) {
  if (const auto folder = os::open_at(root, bin, O_RDONLY | O_DIRECTORY)) {
    SPACE_TRY(delete_subvolume(folder->get(), "volume"));
  }
  ::unlinkat(root, bin.c_str(), AT_REMOVEDIR);
  return {};
}

/// btrfs would free the space within half a minute, which is too long once it is scarce.
result<> reclaim_if_scarce(const disk_image& image) {
  if (SPACE_TRY(image.is_nearly_full())) ::ioctl(image.root(), BTRFS_IOC_SYNC);
  return {};
}

struct allowance {
  int entries = 64;
  off_t bytes = mebibyte;
};

/// What its snapshots hold may still count against it, and would pass to its next user.
bool is_charged_little(int parent, const std::string& name) {
  const auto use =
      os::open_at(parent, name, O_RDONLY | O_DIRECTORY).and_then([](const auto& volume) {
        return quota_use_of(volume.get());
      });
  return use && use->bytes <= 128 * kibibyte;
}

/// False if there is more in it than is quick to remove. No process may be using the folder.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the allowance.
bool remove_small_tree(int parent, const std::string& name, allowance& left) {
  struct stat status{};
  if (--left.entries < 0 || ::fstatat(parent, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return false;
  }
  if (!S_ISDIR(status.st_mode)) {
    left.bytes -= std::max(status.st_size, status.st_blocks * 512);
    return left.bytes >= 0 && ::unlinkat(parent, name.c_str(), 0) == 0;
  }
  // On btrfs, a folder's size is twice the length of its names.
  if (status.st_size > 4096) return false;
  if (status.st_size > 0) {
    const auto folder = os::open_at(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    const auto names = folder.and_then([](const auto& fd) { return os::list_folder(fd.get()); });
    if (!names) return false;
    for (const std::string& child : *names) {
      if (!remove_small_tree(folder->get(), child, left)) return false;
    }
  }
  return ::unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0;
}

}  // namespace

result<pool> pool::open(int state_folder, uint64_t headroom) {
  if (os::exists(state_folder, templates_image) && !os::exists(state_folder, sessions_image))
    return missing_from_state(sessions_image);
  disk_image sessions = SPACE_TRY(open_image(state_folder, sessions_image, headroom));
  pool opened =
      SPACE_TRY(on(std::move(sessions),
                   SPACE_TRY(open_image(state_folder, templates_image,
                                        std::clamp(headroom / 4, gibibyte, 2 * gibibyte)))));
  if (!os::exists(state_folder, store_file)) {
    for (const int folder : {opened.volumes(), opened.snapshots()}) {
      if (!SPACE_TRY(os::list_folder(folder)).empty()) return missing_from_state(store_file);
    }
  }
  std::ignore = keep_up_quotas(opened.sessions_.root());  // `keep_headroom` reports a failure.
  return opened;
}

result<pool> pool::on_mounts(os::unique_fd sessions, os::unique_fd templates) {
  disk_image first = SPACE_TRY(disk_image::of_mount(std::move(sessions)));
  return on(std::move(first), SPACE_TRY(disk_image::of_mount(std::move(templates))));
}

result<pool> pool::on(disk_image sessions, disk_image templates) {
  pool opened;
  opened.sessions_ = std::move(sessions);
  opened.templates_ = std::move(templates);
  SPACE_TRY(check_or_write_format(opened.sessions_.root()));
  SPACE_TRY(os::make_folder(opened.sessions_.root(), "disks", 0700));
  opened.volumes_ =
      SPACE_TRY(os::open_at(opened.sessions_.root(), "volumes", O_RDONLY | O_DIRECTORY));
  opened.spares_ =
      SPACE_TRY(os::open_at(opened.sessions_.root(), "spares", O_RDONLY | O_DIRECTORY));
  opened.snapshots_ =
      SPACE_TRY(os::open_at(opened.sessions_.root(), "snapshots", O_RDONLY | O_DIRECTORY));
  for (const std::string& left : SPACE_TRY(os::list_folder(opened.sessions_.root(), "trash"))) {
    SPACE_TRY(empty_bin(opened.sessions_.root(), "trash/" + left));
  }
  opened.processes_ = SPACE_TRY(process_store::open(opened.sessions_.root()));
  SPACE_TRY(opened.processes_.sweep(opened.snapshots(), [&](const std::string& snapshot) {
    return opened.delete_snapshot(snapshot);
  }));
  return opened;
}

result<> pool::attach(int root, const std::string& path) const {
  SPACE_TRY(os::attach_mount(sessions_.mount(), root, path));
  return os::attach_mount(templates_.mount(), sessions_.root(), "templates");
}

result<> pool::create_volume(const std::string& id, const std::string& template_digest,
                             uint32_t spare_number) const {
  struct stat top{};
  SPACE_SYS(::fstatat(templates(), template_digest.c_str(), &top, 0), "find the template's files");
  const bool has_spare = ::renameat2(spares_.get(), concat(spare_number).c_str(), volumes(),
                                     id.c_str(), RENAME_NOREPLACE) == 0;
  const os::unique_fd volume =
      SPACE_TRY(has_spare ? os::open_at(volumes(), id, O_RDONLY | O_DIRECTORY)
                          : create_subvolume(volumes(), id));
  SPACE_TRY(os::make_folder(volume.get(), "work", 0700));
  SPACE_TRY(os::make_folder(volume.get(), "upper", 0755));
  // This folder is the sandbox's "/", and every run starts from the same one.
  const std::array times{top.st_mtim, top.st_mtim};
  SPACE_SYS(::utimensat(volume.get(), "upper", times.data(), 0), "date the sandbox's root");
  return {};
}

result<> pool::delete_volume(const std::string& id, std::optional<uint32_t> spare_number) const {
  constexpr uint32_t max_spares = 256;
  allowance left;
  const bool set_aside = spare_number && *spare_number < max_spares &&
                         is_charged_little(volumes(), id) &&
                         remove_small_tree(volumes(), id + "/upper", left) &&
                         remove_small_tree(volumes(), id + "/work/work", left) &&
                         ::renameat2(volumes(), id.c_str(), spares_.get(),
                                     concat(*spare_number).c_str(), RENAME_NOREPLACE) == 0;
  if (set_aside) return {};

  // Deleting locks the parent folder while the cached files are dropped, which can take a second.
  // So each gets a parent of its own, where there is room for one.
  const std::string bin = "trash/" + random_hex(16);
  const bool is_moved =
      os::make_folder(sessions_.root(), bin) &&
      ::renameat(volumes(), id.c_str(), sessions_.root(), (bin + "/volume").c_str()) == 0;
  if (!is_moved) SPACE_TRY(delete_subvolume(volumes(), id));
  SPACE_TRY(empty_bin(sessions_.root(), bin));
  return reclaim_if_scarce(sessions_);
}

result<pb::SnapshotFacts> pool::snapshot_volume(const std::string& id,
                                                const std::string& snapshot) const {
  const auto volume = SPACE_TRY(os::open_at(volumes(), id, O_RDONLY | O_DIRECTORY));
  SPACE_TRY(snapshot_subvolume(volume.get(), snapshots(), snapshot, true));
  const auto made = SPACE_TRY(os::open_at(snapshots(), snapshot, O_RDONLY | O_DIRECTORY));
  pb::SnapshotFacts facts;
  facts.set_generation(SPACE_TRY(birth_generation(made.get())));
  facts.set_disk_bytes(SPACE_TRY(quota_use_of(volume.get())).bytes);
  return facts;
}

result<> pool::clone_snapshot(const std::string& snapshot, const std::string& id) const {
  const auto source = SPACE_TRY(os::open_at(snapshots(), snapshot, O_RDONLY | O_DIRECTORY));
  return snapshot_subvolume(source.get(), volumes(), id, false);
}

result<> pool::make_snapshot(const std::string& snapshot,
                             const std::function<result<>(int)>& fill) const {
  const std::string bin = "trash/" + random_hex(16);
  const auto make = [&]() -> result<> {
    SPACE_TRY(os::make_folder(sessions_.root(), bin));
    const auto folder = SPACE_TRY(os::open_at(sessions_.root(), bin, O_RDONLY | O_DIRECTORY));
    const auto draft = SPACE_TRY(create_subvolume(folder.get(), "volume"));
    SPACE_TRY(fill(draft.get()));
    return snapshot_subvolume(draft.get(), snapshots(), snapshot, true);
  };
  result<> made = make();
  SPACE_TRY(empty_bin(sessions_.root(), bin));
  return made;
}

result<> pool::revert_volume(const std::string& id, const std::string& snapshot) const {
  const auto source = SPACE_TRY(os::open_at(snapshots(), snapshot, O_RDONLY | O_DIRECTORY));
  const std::string bin = "trash/" + random_hex(16);
  const auto swap = [&]() -> result<> {
    SPACE_TRY(os::make_folder(sessions_.root(), bin));
    const auto folder = SPACE_TRY(os::open_at(sessions_.root(), bin, O_RDONLY | O_DIRECTORY));
    SPACE_TRY(snapshot_subvolume(source.get(), folder.get(), "volume", false));
    SPACE_SYS(::renameat2(folder.get(), "volume", volumes(), id.c_str(), RENAME_EXCHANGE),
              "go back to the snapshot's files");
    return {};
  };
  const result<> swapped = swap();
  SPACE_TRY(empty_bin(sessions_.root(), bin));
  SPACE_TRY(swapped);
  return reclaim_if_scarce(sessions_);
}

result<> pool::delete_snapshot(const std::string& snapshot) const {
  SPACE_TRY(delete_subvolume(snapshots(), snapshot));
  SPACE_TRY(processes_.remove(snapshot));
  return reclaim_if_scarce(sessions_);
}

result<> pool::delete_template(const std::string& digest) const {
  for (const char* ending : {"", ".new"})
    ::unlinkat(sessions_.root(), concat("disks/", digest, ending).c_str(), 0);
  return delete_subvolume(templates(), digest);
}

result<> pool::limit_volume(const std::string& id, uint64_t bytes, bool unless_limited) const {
  const auto volume = SPACE_TRY(os::open_at(volumes(), id, O_RDONLY | O_DIRECTORY));
  if (unless_limited && SPACE_TRY(limit_of(volume.get())) > 0) return {};
  return limit_subvolume(volume.get(), bytes);
}

bool pool::is_volatile(const std::string& id) const {
  return os::exists(volumes(), id + volatile_mark);
}

result<> pool::reopen_volume(const std::string& id) const {
  if (!os::exists(volumes(), id)) return fail(code::SANDBOX_LOST, "its files are gone");
  // Overlayfs refuses layers that were once mounted volatile while this mark stands.
  const std::string mark = id + volatile_mark;
  ::unlinkat(volumes(), (mark + "/dirty").c_str(), 0);
  ::unlinkat(volumes(), mark.c_str(), AT_REMOVEDIR);
  return {};
}

std::vector<std::string> pool::overlay_options(const std::string& mounted_at, const std::string& id,
                                               const std::string& template_digest, bool durable) {
  std::vector<std::string> options{concat("lowerdir=", mounted_at, "/templates/", template_digest),
                                   concat("upperdir=", mounted_at, "/volumes/", id, "/upper"),
                                   concat("workdir=", mounted_at, "/volumes/", id, "/work"),
                                   "source=overlay",
                                   "redirect_dir=on",  // Lets a template's folder be renamed.
                                   "xino=on",          // One st_dev for every file.
                                   "index=off",
                                   "metacopy=off"};
  // Turns off fsync, and the sync of the whole pool that an unmount would cause.
  if (!durable) options.emplace_back("volatile");
  return options;
}

std::vector<std::string> pool::snapshot_overlay_options(const std::string& mounted_at,
                                                        const std::string& snapshot,
                                                        const std::string& template_digest) {
  return {concat("lowerdir=", mounted_at, "/snapshots/", snapshot, "/upper:", mounted_at,
                 "/templates/", template_digest),
          "redirect_dir=follow", "xino=on", "metacopy=off"};
}

result<> pool::keep_headroom(bool may_shrink) const {
  result<> for_templates = templates_.keep_headroom(may_shrink);
  SPACE_TRY(sessions_.keep_headroom(may_shrink));
  if (may_shrink) SPACE_TRY(keep_up_quotas(sessions_.root()));
  return for_templates;
}

result<pb::StorageUse> pool::use() const {
  pb::StorageUse total = SPACE_TRY(sessions_.use());
  const pb::StorageUse by_templates = SPACE_TRY(templates_.use());
  total.set_used_bytes(total.used_bytes() + by_templates.used_bytes());
  total.set_reserved_bytes(total.reserved_bytes() + by_templates.reserved_bytes());
  return total;
}

}  // namespace space::storage
