#include "runtime/client/copy_staging.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "runtime/archive/extents.hpp"
#include "runtime/archive/pack.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/client/copy_git_guard.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using archive::step;
using archive::tree_entry;
using wall_time = std::chrono::system_clock::time_point;

constexpr uint64_t max_entries = 10'000'000;

bool same_part(int staged, int existing, archive::extent part) {
  const auto offset = static_cast<off_t>(part.offset);
  if (::lseek(staged, offset, SEEK_SET) < 0 || ::lseek(existing, offset, SEEK_SET) < 0)
    return false;
  const archive::source ours = archive::read_from(staged, part.size);
  const archive::source theirs = archive::read_from(existing, part.size);
  for (;;) {
    const auto our_block = ours();
    const auto their_block = theirs();
    if (!our_block || !their_block || *our_block != *their_block) return false;
    if (our_block->empty()) return true;
  }
}

/// Of two files of one size. What is a hole in both is not read.
bool same_data(const tree_entry& staged, int folder, const struct stat& existing) {
  constexpr int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
  const auto ours = os::open_at(staged.parent, staged.name, flags);
  const auto theirs = os::open_at(folder, staged.name, flags);
  if (!ours || !theirs) return false;
  std::vector<archive::extent> parts;
  std::ranges::merge(archive::data_extents(ours->get(), staged.status),
                     archive::data_extents(theirs->get(), existing), std::back_inserter(parts), {},
                     &archive::extent::offset, &archive::extent::offset);
  uint64_t compared = 0;
  for (const auto& [offset, size] : parts) {
    const uint64_t start = std::max(compared, offset);
    compared = std::max(compared, offset + size);
    if (!same_part(ours->get(), theirs->get(), {start, compared - start})) return false;
  }
  return true;
}

bool is_identical(const tree_entry& staged, int folder, const struct stat& existing) {
  if (staged.status.st_mode != existing.st_mode || staged.status.st_size != existing.st_size) {
    return false;
  }
  if (S_ISREG(existing.st_mode)) return same_data(staged, folder, existing);
  if (!S_ISLNK(existing.st_mode)) return true;
  const auto ours = archive::link_target(staged.parent, staged.name);
  const auto theirs = archive::link_target(folder, staged.name);
  return ours && theirs && *ours == *theirs;
}

/// Not the modification time, which `mv` and `tar` keep and anyone can set.
wall_time time_of_change(const struct stat& status) {
  return wall_time(std::chrono::seconds(status.st_ctim.tv_sec) +
                   std::chrono::nanoseconds(status.st_ctim.tv_nsec));
}

class staging_area {
 public:
  staging_area(const archive::placement& place, std::optional<wall_time> unchanged_since)
      : place_(place),
        unchanged_since_(unchanged_since),
        targets_(place.folder.get(), archive::links::refuse) {}
  staging_area(const staging_area&) = delete;
  staging_area& operator=(const staging_area&) = delete;
  ~staging_area() {
    if (folder_) std::ignore = archive::remove_tree(place_.folder.get(), name_);
  }

  result<int> create() {
    SPACE_SYS(::mkdirat(place_.folder.get(), name_.c_str(), S_IRWXU), "write to ",
              in_quotes(shown_folder()));
    folder_ = SPACE_TRY(os::open_at(place_.folder.get(), name_, O_PATH | O_DIRECTORY | O_NOFOLLOW));
    return folder_.get();
  }

  /// Drops what is already there, and fails on anything that could not or must not be moved.
  result<> review(bool force) {
    std::error_code problem;
    const std::string real_path = std::filesystem::canonical(shown_folder(), problem);
    if (problem) return failure(os::system_error(problem.value(), "find " + shown_folder()));
    git_guard guard(folder_.get(), real_path, place_.name);
    return each_entry([&](const tree_entry& entry) -> result<step> {
      if (SPACE_TRY(is_change(entry)) && !force && guard.forbids(entry)) {
        return fail(code::DENIED, "git would take this for a hook or for configuration, which can ",
                    "run programs on this machine; nothing was copied. To copy it, use --force");
      }
      return step::enter;
    });
  }

  result<> commit() {
    return each_entry([&](const tree_entry& entry) -> result<step> {
      const int target = SPACE_TRY(targets_.open(archive::parent_of(entry.path)));
      const char* name = entry.name.c_str();
      const bool is_folder = S_ISDIR(entry.status.st_mode);
      if (is_folder && os::exists(target, entry.name)) return step::enter;
      if (::renameat(entry.parent, name, target, name) == 0) return step::skip;
      if (errno != EXDEV) return os::fail_errno("move into place");
      SPACE_TRY(copy_across_mounts(entry, target));
      return step::skip;
    });
  }

 private:
  std::string shown_folder() const { return place_.folder_path.empty() ? "." : place_.folder_path; }

  result<> each_entry(const archive::visitor& visit) const {
    return archive::walk(folder_.get(), "", place_.folder_path, [&](const tree_entry& entry) {
      return entry.path.empty() ? step::enter : visit(entry);
    });
  }

  result<bool> is_change(const tree_entry& entry) {
    if (is_in_new_folder(entry.path)) return true;
    const int target = SPACE_TRY(targets_.open(archive::parent_of(entry.path)));
    const bool is_folder = S_ISDIR(entry.status.st_mode);
    if (const auto existing = SPACE_TRY(archive::status_of(target, entry.name))) {
      SPACE_TRY(archive::check_replaceable(*existing, is_folder));
      if (is_folder) return false;
      if (is_identical(entry, target, *existing)) {
        SPACE_SYS(::unlinkat(entry.parent, entry.name.c_str(), 0), "remove its copy");
        return false;
      }
      if (unchanged_since_ && time_of_change(*existing) > *unchanged_since_) {
        return fail(code::DENIED, "was changed on this machine meanwhile, and the copy would undo ",
                    "that; nothing was copied. 'space diff --patch' gives changes to merge");
      }
    } else if (is_folder) {
      new_folder_ = entry.path + '/';
    }
    SPACE_SYS(::faccessat(target, ".", W_OK | X_OK, 0), "write to its folder");
    return true;
  }

  bool is_in_new_folder(const std::string& path) const {
    return !new_folder_.empty() && path.starts_with(new_folder_);
  }

  /// For a mount point within the destination, which a rename cannot cross.
  result<> copy_across_mounts(const tree_entry& entry, int target) const {
    const std::string wrapper_name = archive::draft_name();
    SPACE_TRY(os::make_folder(folder_.get(), wrapper_name, S_IRWXU));
    const os::unique_fd wrapper = SPACE_TRY(os::open_at(folder_.get(), wrapper_name, O_PATH));
    const char* name = entry.name.c_str();
    SPACE_SYS(::renameat(entry.parent, name, wrapper.get(), name), "set aside");

    const os::unique_fd spool =
        SPACE_TRY(os::open_at(folder_.get(), archive::draft_name(), O_RDWR | O_CREAT, 0600));
    SPACE_TRY(archive::pack(
        wrapper.get(), [&](std::string_view data) { return os::write_all(spool.get(), data); }));
    SPACE_SYS(::lseek(spool.get(), 0, SEEK_SET), "rewind");
    archive::reader input(archive::read_from(spool.get()));
    archive::unpacker files(target, {});
    SPACE_TRY(files.unpack(input));
    return files.finish(target);
  }

  const archive::placement& place_;
  std::optional<wall_time> unchanged_since_;
  archive::folder_cursor targets_;
  std::string name_ = archive::draft_name();
  os::unique_fd folder_;
  std::string new_folder_;
};

}  // namespace

result<> unpack_staged(archive::reader& input, const archive::placement& place, bool force,
                       const std::function<result<>()>& confirm,
                       std::optional<wall_time> unchanged_since) {
  staging_area staging(place, force ? std::nullopt : unchanged_since);
  archive::unpacker files(
      SPACE_TRY(staging.create()),
      {.shown_root = place.folder_path, .top = place.name, .max_entries = max_entries});
  SPACE_TRY(files.unpack(input));
  SPACE_TRY(confirm());
  SPACE_TRY(staging.review(force));
  SPACE_TRY(staging.commit());
  return files.finish(place.folder.get());
}

}  // namespace space
