#include "runtime/archive/unpack.hpp"

#include <array>
#include <cstdio>
#include <ranges>

#include "runtime/archive/xattrs.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::archive {
namespace {

constexpr uint64_t disk_block_bytes = 4096;
constexpr size_t max_unfinished_bytes = 512 * mebibyte;
constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;

/// A sandbox has no ids above this, and sees such owners as "nobody".
constexpr uint32_t highest_id = 65535;
constexpr uint32_t nobody = 65534;

std::array<timespec, 2> times_for(timespec modified) { return {{{0, UTIME_OMIT}, modified}}; }

uint64_t blocks_up_to(uint64_t offset) {
  return (offset + disk_block_bytes - 1) / disk_block_bytes;
}

}  // namespace

result<> check_replaceable(const struct stat& existing, bool by_folder) {
  const mode_t mode = existing.st_mode;
  if (S_ISDIR(mode)) {
    return by_folder ? result<>() : fail(code::EXISTS, "is a folder, which a file cannot replace");
  }
  if (by_folder) {
    return fail(code::EXISTS, S_ISLNK(mode) ? "is a symbolic link" : "is a file",
                ", which a folder cannot replace");
  }
  if (S_ISCHR(mode) || S_ISBLK(mode) || S_ISSOCK(mode)) {
    return fail(code::EXISTS, "is a device or a socket, which a copy does not replace");
  }
  return {};
}

std::string draft_name() { return ".space-" + random_hex(16); }

unpacker::unpacker(int root, unpack_options options)
    : root_(root), options_(std::move(options)), folders_(root, options_.link_policy) {}

result<> unpacker::unpack(reader& input) {
  while (std::optional<header> entry = SPACE_TRY(input.next())) {
    entry->path = join(options_.top, SPACE_TRY(tree_path(entry->path)));
    if (const result<> added = add(*entry, input); !added) {
      return within(added.error(), in_quotes(join(options_.shown_root, entry->path)));
    }
  }
  return {};
}

result<> unpacker::unpack_layer(reader& input) {
  whiteouts_.emplace(root_);
  result<> outcome = unpack(input);
  whiteouts_.reset();
  return outcome;
}

result<> unpacker::finish(int root) {
  folder_cursor folders(root, options_.link_policy);
  // Backwards, so that a folder is closed to us only after all within it.
  for (const auto& [path, wanted] : std::views::reverse(unfinished_)) {
    const auto folder = folders.open(parent_of(path)).and_then([&](int parent) {
      return os::open_at(parent, name_of(path), folder_flags);
    });
    const std::string shown = join(options_.shown_root, path);
    if (!folder && is_no_folder(folder.error())) continue;
    if (!folder) return within(folder.error(), in_quotes(shown));
    struct stat status{};
    SPACE_SYS(::fstat(folder->get(), &status), "examine ", shown);
    if (status.st_ino != wanted.inode) continue;  // Not the one that we made.
    SPACE_SYS(::fchmod(folder->get(), wanted.mode), "set the mode of ", shown);
    SPACE_SYS(::futimens(folder->get(), times_for(wanted.modified).data()), "date ", shown);
  }
  return {};
}

result<> unpacker::add(const header& entry, reader& input) {
  SPACE_TRY(count_entry());
  if (whiteouts_ && whiteouts::is_marker(entry.path)) {
    folders_.forget();
    return whiteouts_->apply(entry.path);
  }
  if (entry.kind == entry_kind::other) return {};
  if (entry.path.empty() && entry.kind != entry_kind::folder) {
    return fail(code::INVALID, "the archive would replace this folder with a file");
  }
  const int parent = SPACE_TRY(open_or_make(parent_of(entry.path)));
  if (whiteouts_) SPACE_TRY(whiteouts_->spare(parent, name_of(entry.path)));
  switch (entry.kind) {
    case entry_kind::folder:
      return add_folder(parent, entry);
    case entry_kind::symlink:
      return add_symlink(parent, entry);
    case entry_kind::hard_link:
      return add_hard_link(parent, entry);
    case entry_kind::fifo:
      return add_fifo(parent, entry);
    default:
      return add_file(parent, entry, input);
  }
}

// An archive need not list the folders that its files are in.
result<int> unpacker::open_or_make(const std::string& folder_path) {
  result<int> folder = folders_.open(folder_path);
  if (!folder && folder.error().system_error == ELOOP && options_.link_policy == links::refuse) {
    return fail(code::DENIED, "lies behind a symbolic link, which is not followed");
  }
  if (folder || folder.error().system_error != ENOENT) return folder;

  std::string reached;
  for (const std::string_view part : split(folder_path, "/")) {
    const int parent = SPACE_TRY(folders_.open(reached));
    reached = join(reached, part);
    if (os::exists(parent, std::string(part))) continue;
    SPACE_TRY(count_entry());
    SPACE_TRY(add_folder(parent, {.path = reached, .kind = entry_kind::folder, .mode = 0755}));
  }
  return folders_.open(folder_path);
}

result<> unpacker::add_folder(int parent, const header& entry) {
  const std::string name = name_of(entry.path);
  if (::mkdirat(parent, name.c_str(), S_IRWXU) != 0) {
    if (errno != EEXIST) return os::fail_errno("create");
    if (!SPACE_TRY(clear_way_for_folder(parent, entry))) return {};
    SPACE_TRY(os::make_folder(parent, name, S_IRWXU));
  }
  const os::unique_fd folder = SPACE_TRY(os::open_at(parent, name, folder_flags));
  SPACE_TRY(set_attributes(folder.get(), entry));

  struct stat status{};
  SPACE_SYS(::fstat(folder.get(), &status), "examine");
  const unfinished_folder wanted{status.st_ino, mode_for(entry), entry.modified};
  if (unfinished_.insert_or_assign(entry.path, wanted).second) {
    unfinished_bytes_ += entry.path.size() + sizeof(decltype(unfinished_)::value_type);
  }
  if (unfinished_bytes_ > max_unfinished_bytes) return fail(code::LIMIT, "too many folders");
  return {};
}

// False if what is there serves as it is.
result<bool> unpacker::clear_way_for_folder(int parent, const header& entry) {
  const std::string name = name_of(entry.path);
  const auto existing = SPACE_TRY(status_of(parent, name));
  if (!existing) return true;
  if (options_.is_image) {
    if (!S_ISDIR(existing->st_mode)) SPACE_SYS(::unlinkat(parent, name.c_str(), 0), "replace");
    return true;
  }
  const bool leads_to_folder =
      S_ISLNK(existing->st_mode) && folder_cursor(root_, options_.link_policy).open(entry.path);
  if (!leads_to_folder) SPACE_TRY(check_replaceable(*existing, /*by_folder=*/true));
  return false;
}

result<> unpacker::add_file(int parent, const header& entry, reader& input) {
  const auto make = [&](const char* name) {
    return ::openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  };
  return put(parent, entry, make, [&](const std::string&, int fd) -> result<> {
    os::unique_fd file(fd);
    SPACE_TRY(write_data(fd, entry, input));
    SPACE_TRY(set_attributes(fd, entry));
    // Network filesystems report a full disk only here.
    if (::close(file.release()) != 0 && errno != EINTR) return os::fail_errno("write");
    return {};
  });
}

result<> unpacker::add_symlink(int parent, const header& entry) {
  const auto make = [&](const char* name) {
    return ::symlinkat(entry.target.c_str(), parent, name);
  };
  return put(parent, entry, make, [&](const std::string& name, int) -> result<> {
    if (const auto owner = owner_for(entry)) {
      SPACE_SYS(::fchownat(parent, name.c_str(), owner->user, owner->group, AT_SYMLINK_NOFOLLOW),
                "set the owner");
    }
    const auto times = times_for(entry.modified);
    SPACE_SYS(::utimensat(parent, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), "set the time");
    return {};
  });
}

result<> unpacker::add_hard_link(int parent, const header& entry) {
  const std::string target = join(options_.top, SPACE_TRY(tree_path(entry.target)));
  const std::string target_name = name_of(target);
  folder_cursor folders(root_, options_.link_policy);
  const result<> linked = folders.open(parent_of(target)).and_then([&](int target_parent) {
    const auto make = [&](const char* name) {
      return ::linkat(target_parent, target_name.c_str(), parent, name, 0);
    };
    return put(parent, entry, make, [](const std::string&, int) { return result<>(); });
  });
  if (!linked) return within(linked.error(), "hard link to ", in_quotes(entry.target));
  return {};
}

result<> unpacker::add_fifo(int parent, const header& entry) {
  const auto make = [&](const char* name) { return ::mkfifoat(parent, name, S_IRUSR); };
  return put(parent, entry, make, [&](const std::string& name, int) -> result<> {
    const os::unique_fd fifo =
        SPACE_TRY(os::open_at(parent, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW));
    return set_attributes(fifo.get(), entry);
  });
}

// What is there is never opened, so nothing is written through a link of either kind.
result<> unpacker::put(int parent, const header& entry, const maker& make, const filler& fill) {
  const std::string name = name_of(entry.path);
  std::string made_as = name;
  int made = make(name.c_str());
  if (made < 0 && errno == EEXIST) {
    made_as = draft_name();
    made = make(made_as.c_str());
  }
  if (made < 0) return os::fail_errno("create");

  const bool is_draft = made_as != name;
  result<> outcome = fill(made_as, made);
  if (outcome && is_draft) outcome = replace(parent, made_as, name);
  // Renaming one link of a file onto another succeeds, and leaves both.
  if (!outcome || is_draft) ::unlinkat(parent, made_as.c_str(), 0);
  if (is_draft && entry.kind == entry_kind::symlink) folders_.forget();
  return outcome;
}

result<> unpacker::replace(int parent, const std::string& draft, const std::string& name) {
  if (const auto existing = SPACE_TRY(status_of(parent, name))) {
    if (!options_.is_image) SPACE_TRY(check_replaceable(*existing, /*by_folder=*/false));
    if (S_ISDIR(existing->st_mode)) SPACE_TRY(remove_tree(parent, name));
  }
  SPACE_SYS(::renameat(parent, draft.c_str(), parent, name.c_str()), "replace");
  return {};
}

result<> unpacker::write_data(int fd, const header& entry, reader& input) {
  uint64_t end = 0;
  for (;;) {
    const auto [offset, data] = SPACE_TRY(input.read());
    if (data.empty()) break;
    if (offset < end || offset > entry.size || data.size() > entry.size - offset) {
      return fail(code::INVALID, "its data does not fit its size");
    }
    // Whole blocks count, or a map of single bytes would take far more than it is charged.
    const uint64_t first_new_block = std::max(blocks_up_to(end), offset / disk_block_bytes);
    bytes_ += (blocks_up_to(offset + data.size()) - first_new_block) * disk_block_bytes;
    if (bytes_ > options_.max_bytes) {
      return fail(code::LIMIT, "the files take more than the limit of ",
                  format_size(options_.max_bytes));
    }
    if (offset != end) SPACE_SYS(::lseek(fd, static_cast<off_t>(offset), SEEK_SET), "seek");
    SPACE_TRY(os::write_all(fd, data));
    end = offset + data.size();
  }
  if (end < entry.size) SPACE_SYS(::ftruncate(fd, static_cast<off_t>(entry.size)), "set the size");
  return {};
}

// In this order, since a change of owner clears setuid and capabilities.
result<> unpacker::set_attributes(int fd, const header& entry) const {
  if (const auto owner = owner_for(entry)) {
    SPACE_SYS(::fchown(fd, owner->user, owner->group), "set the owner");
  }
  if (options_.is_image)
    SPACE_TRY(replace_xattrs(fd, entry.kind == entry_kind::fifo ? xattr_map() : entry.xattrs));
  const mode_t until_finished = entry.kind == entry_kind::folder ? S_IRWXU : 0;
  SPACE_SYS(::fchmod(fd, mode_for(entry) | until_finished), "set the mode");
  SPACE_SYS(::futimens(fd, times_for(entry.modified).data()), "set the time");
  return {};
}

result<> unpacker::count_entry() {
  if (++entries_ <= options_.max_entries) return {};
  return fail(code::LIMIT, "more than ", options_.max_entries, " entries");
}

std::optional<ownership> unpacker::owner_for(const header& entry) const {
  if (!options_.is_image) return options_.owner;
  const auto known = [](uint32_t id) { return id > highest_id ? nobody : id; };
  return ownership{known(entry.owner.user), known(entry.owner.group)};
}

mode_t unpacker::mode_for(const header& entry) const {
  return options_.is_image ? entry.mode : entry.mode & ~(S_ISUID | S_ISGID);
}

}  // namespace space::archive
