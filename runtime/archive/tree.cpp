#include "runtime/archive/tree.hpp"

#include <array>
#include <climits>
#include <vector>

#include "runtime/os/text.hpp"

namespace space::archive {
namespace {

class walker {
 public:
  walker(int root, const visitor& visit, const leaver& leave)
      : folders_(root, links::refuse), visit_(visit), leave_(leave) {}

  result<> run(const std::string& top) {
    path_ = top;
    SPACE_TRY(arrive());
    while (!levels_.empty()) {
      level& deepest = levels_.back();
      path_.resize(deepest.path_bytes);
      if (deepest.next < deepest.names.size()) {
        path_ = join(path_, deepest.names[deepest.next++]);
        SPACE_TRY(arrive());
      } else {
        SPACE_TRY(depart());
      }
    }
    return {};
  }

  const std::string& path() const { return path_; }

 private:
  // No descriptor is kept for a level, so that depth is not limited by RLIMIT_NOFILE.
  struct level {
    size_t path_bytes;
    struct stat status;
    std::vector<std::string> names;
    size_t next = 0;
  };

  result<> arrive() {
    const int parent = SPACE_TRY(folders_.open(parent_of(path_)));
    const std::string name = name_of(path_);
    const auto status = SPACE_TRY(status_of(parent, name));
    if (!status) return {};
    const step next = SPACE_TRY(visit_({parent, name, path_, *status}));
    if (next == step::skip || !S_ISDIR(status->st_mode)) return {};
    const int folder = SPACE_TRY(folders_.open(path_));
    auto names = SPACE_TRY(os::list_folder(folder));
    levels_.push_back({path_.size(), *status, std::move(names)});
    return {};
  }

  result<> depart() {
    const struct stat status = levels_.back().status;
    levels_.pop_back();
    if (!leave_) return {};
    const int parent = SPACE_TRY(folders_.open(parent_of(path_)));
    return leave_({parent, name_of(path_), path_, status});
  }

  folder_cursor folders_;
  const visitor& visit_;
  const leaver& leave_;
  std::string path_;
  std::vector<level> levels_;
};

}  // namespace

result<> check_path_length(std::string_view path) {
  if (path.size() < max_path_bytes) return {};
  return fail(code::LIMIT, "the path is over ", max_path_bytes, " bytes");
}

result<std::string> tree_path(std::string_view name) {
  if (name.size() > max_path_bytes) {
    return fail(code::LIMIT, "the path ", in_quotes(name), " is over ", max_path_bytes, " bytes");
  }
  std::string path;
  for (const std::string_view part : split(name, "/")) {
    if (part == "..") return fail(code::INVALID, "the path ", in_quotes(name), " contains '..'");
    if (part == ".") continue;
    if (!path.empty()) path += '/';
    path += part;
  }
  return path;
}

std::string normal_path(std::string_view path, std::string_view start) {
  std::string normal(path.starts_with('/') ? "" : start);
  for (const std::string_view part : split(path, "/")) {
    if (part != ".") normal = part == ".." ? parent_of(normal) : join(normal, part);
  }
  return normal;
}

std::string join(std::string_view folder, std::string_view name) {
  const bool needs_slash = !folder.empty() && !name.empty() && !folder.ends_with('/');
  return concat(folder, needs_slash ? "/" : "", name);
}

std::string parent_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return std::string(slash == std::string_view::npos ? "" : path.substr(0, slash));
}

std::string name_of(std::string_view path) {
  return std::string(path.empty() ? "." : path.substr(path.rfind('/') + 1));
}

result<std::optional<struct stat>> status_of(int folder, const std::string& name) {
  struct stat status{};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  if (errno == ENOENT) return std::nullopt;
  return os::fail_errno("examine");
}

result<std::string> link_target(int folder, const std::string& name) {
  std::array<char, PATH_MAX> target;
  const size_t size =
      SPACE_SYS(::readlinkat(folder, name.c_str(), target.data(), target.size()), "read the link");
  return std::string(target.data(), size);
}

bool is_no_folder(const error& cause) {
  return cause.system_error == ENOENT || cause.system_error == ENOTDIR ||
         cause.system_error == ELOOP;
}

result<int> folder_cursor::open(const std::string& path) {
  if (path.empty()) return root_;
  if (current_ && path == path_) return current_.get();

  // Without links a path means the same from any of its folders, so a descent can start here.
  const bool descends =
      current_ && policy_ == links::refuse && path.starts_with(path_) && path[path_.size()] == '/';
  os::unique_fd reached = descends ? std::move(current_) : os::unique_fd();
  std::string_view rest = std::string_view(path).substr(descends ? path_.size() + 1 : 0);
  while (!rest.empty()) {
    // The kernel takes PATH_MAX at a time. A later piece cannot refer to the root, so it takes no
    // link.
    const std::string piece(rest.size() < PATH_MAX ? rest
                                                   : rest.substr(0, rest.rfind('/', PATH_MAX - 1)));
    const auto resolve = static_cast<uint64_t>(reached ? links::refuse : policy_);
    reached = SPACE_TRY(
        os::open_at(reached ? reached.get() : root_, piece, O_PATH | O_DIRECTORY, 0, resolve));
    rest.remove_prefix(std::min(rest.size(), piece.size() + 1));
  }
  current_ = std::move(reached);
  path_ = path;
  return current_.get();
}

result<std::optional<tree_entry>> find_entry(folder_cursor& folders, const std::string& path) {
  const result<int> parent = folders.open(parent_of(path));
  if (!parent && is_no_folder(parent.error())) return std::nullopt;
  if (!parent) return failure(parent.error());
  const std::string name = name_of(path);
  const auto status = SPACE_TRY(status_of(*parent, name));
  if (!status) return std::nullopt;
  return tree_entry{*parent, name, path, *status};
}

result<> walk(int root, const std::string& top, std::string_view shown_root, const visitor& visit,
              const leaver& leave) {
  walker tour(root, visit, leave);
  const result<> outcome = tour.run(top);
  if (!outcome) return within(outcome.error(), in_quotes(join(shown_root, tour.path())));
  return {};
}

result<> remove_tree(int root, const std::string& top,
                     const std::function<bool(const tree_entry&)>& keep) {
  const auto remove_file = [&](const tree_entry& entry) -> result<step> {
    if (S_ISDIR(entry.status.st_mode) || (keep && keep(entry))) return step::enter;
    SPACE_SYS(::unlinkat(entry.parent, entry.name.c_str(), 0), "remove");
    return step::skip;
  };
  const auto remove_folder = [&](const tree_entry& entry) -> result<> {
    if (entry.path.empty() || (keep && keep(entry))) return {};
    if (::unlinkat(entry.parent, entry.name.c_str(), AT_REMOVEDIR) == 0) return {};
    if (keep && errno == ENOTEMPTY) return {};
    return os::fail_errno("remove");
  };
  return walk(root, top, "", remove_file, remove_folder);
}

}  // namespace space::archive
