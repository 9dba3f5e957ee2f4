#include "runtime/client/copy_git_guard.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "runtime/client/copy_git.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

namespace fs = std::filesystem;
using archive::join;
using archive::name_of;
using archive::parent_of;

/// In a git folder. `commondir` says where the configuration is, and a rebase's list of steps may
/// hold commands.
constexpr std::array setting_names{"config", "config.worktree", "hooks", "commondir",
                                   "rebase-merge"};

/// As a filesystem that ignores case, or trailing dots and spaces, would read the name.
std::string folded(std::string_view name) {
  return lower_case(name.substr(0, name.find_last_not_of(". ") + 1));
}

bool is_dot_git(std::string_view name) { return folded(name) == ".git" || folded(name) == "git~1"; }

/// Unicode folding and FAT's short names give a file other names, of kinds that git never uses.
bool may_mean_setting(std::string_view name) {
  const auto is_unusual = [](unsigned char letter) { return letter == '~' || letter >= 0x80; };
  return std::ranges::find(setting_names, folded(name)) != setting_names.end() ||
         std::ranges::any_of(name, is_unusual);
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || folder.ends_with('/') || path[folder.size()] == '/');
}

/// The hooks folder, and what its links point at.
std::set<fs::path> hook_paths(const std::string& folder) {
  const std::string answer =
      ask_git(folder, {"rev-parse", "--path-format=absolute", "--git-path", "hooks"});
  if (answer.empty()) return {};
  const fs::path hooks = answer.substr(0, answer.size() - 1);
  std::set<fs::path> paths{hooks};
  for (const auto& name : os::list_folder(AT_FDCWD, hooks).value_or(std::vector<std::string>())) {
    std::error_code not_a_link;
    paths.insert(hooks / fs::read_symlink(hooks / name, not_a_link));
  }
  return paths;
}

fs::path with_home(std::string_view path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? concat(home, path.substr(1)) : concat(path);
}

/// The files that settings come from, and those that they include, which may not exist yet.
std::set<fs::path> config_paths(const std::string& folder) {
  // Origins are given from the top of the work tree, each followed by "KEY\nVALUE".
  const fs::path top = fs::path(folder) / trim(ask_git(folder, {"rev-parse", "--show-cdup"}));
  const std::string listing = ask_git(folder, {"config", "--list", "--show-origin", "-z"});
  const auto fields = split(listing, std::string_view("\0", 1));
  constexpr std::string_view prefix = "file:";
  std::set<fs::path> paths;
  for (size_t index = 0; index + 1 < fields.size(); index += 2) {
    if (!fields[index].starts_with(prefix)) continue;
    const fs::path origin = top / fields[index].substr(prefix.size());
    paths.insert(origin);
    const auto setting = split(fields[index + 1], "\n");
    if (setting.size() == 2 && setting[0].starts_with("include") && setting[0].ends_with(".path")) {
      paths.insert(origin.parent_path() / with_home(setting[1]));
    }
  }
  return paths;
}

/// The hooks and configuration of the repository around `folder`, which core.hooksPath, includes
/// and links may have put among its ordinary files.
std::set<std::string> paths_named_by_repository(const std::string& folder) {
  std::set<fs::path> paths = hook_paths(folder);
  if (!paths.empty()) paths.merge(config_paths(folder));
  std::set<std::string> resolved;
  for (const fs::path& path : paths) {
    std::error_code problem;
    const fs::path real = fs::weakly_canonical(path, problem);
    if (!problem) resolved.insert(lower_case(real.native()));
  }
  return resolved;
}

}  // namespace

git_guard::git_guard(int staging, std::string destination, const std::string& top)
    : staging_(staging),
      destination_(std::move(destination)),
      repository_folder_(join(destination_, top)) {
  std::error_code absent;
  if (!fs::is_directory(repository_folder_, absent)) repository_folder_ = destination_;
  const bool root_is_git = is_git_folder("", moment::after);
  way_down_.push_back({0, root_is_git, root_is_git, false});
}

bool git_guard::forbids(const archive::tree_entry& change) {
  const std::string path = join(destination_, change.path);
  if (awakens_settings(path)) return true;
  if (S_ISDIR(change.status.st_mode)) return false;
  const bool is_users_config =
      folded(change.name) == ".gitconfig" || lower_case(path).ends_with("/.config/git/config");
  // A `.git` that is a file or a link says where the configuration is.
  return is_users_config || is_dot_git(change.name) ||
         is_setting(path, S_ISLNK(change.status.st_mode)) || is_named_by_repository(path);
}

bool git_guard::exists(const std::string& path, moment when) const {
  if (os::exists(AT_FDCWD, path)) return true;
  if (when == moment::before || !is_within(path, destination_)) return false;
  return os::exists(staging_, "./" + path.substr(destination_.size()));
}

// Git takes any folder of this shape for a repository: a bare one, a submodule's, a work tree's.
bool git_guard::is_git_folder(const std::string& path, moment when) const {
  const auto has = [&](const char* name) { return exists(concat(path, '/', name), when); };
  return is_dot_git(name_of(path)) ||
         (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))));
}

// One copy could write a harmless `config`, and the next make a repository around it.
bool git_guard::awakens_settings(const std::string& path) const {
  const std::string name = folded(name_of(path));
  if (name != "head" && name != "objects" && name != "refs") return false;
  const std::string folder = parent_of(path);
  const auto is_there = [&](const char* setting) {
    return exists(concat(folder, '/', setting), moment::before);
  };
  return is_git_folder(folder, moment::after) && !is_git_folder(folder, moment::before) &&
         std::ranges::any_of(setting_names, is_there);
}

// Entries come in the order of a walk, so each folder is examined once, however deep it lies.
const git_guard::ancestor& git_guard::descend_to(const std::string& folder) {
  const std::string_view last = last_folder_;
  while (!is_within(folder, last.substr(0, way_down_.back().path_bytes))) way_down_.pop_back();
  while (way_down_.back().path_bytes < folder.size()) {
    const ancestor above = way_down_.back();
    const std::string path = folder.substr(0, folder.find('/', above.path_bytes + 1));
    const bool is_git = is_git_folder(path, moment::after);
    way_down_.push_back(
        {path.size(), is_git, is_git || above.is_within_git,
         above.is_within_setting || (above.is_git && may_mean_setting(name_of(path)))});
  }
  last_folder_ = folder;
  return way_down_.back();
}

// Any link in a git folder counts, since git would write its own files through it.
bool git_guard::is_setting(const std::string& path, bool is_link) {
  const ancestor& folder = descend_to(parent_of(path));
  if (is_link) return folder.is_within_git;
  return folder.is_within_setting || (folder.is_git && may_mean_setting(name_of(path)));
}

// A file or link in place of one of the folders on the way counts too.
bool git_guard::is_named_by_repository(const std::string& path) {
  if (!named_paths_) named_paths_ = paths_named_by_repository(repository_folder_);
  const std::string wanted = lower_case(path);
  return std::ranges::any_of(*named_paths_, [&](const std::string& named) {
    return is_within(wanted, named) || is_within(named, wanted);
  });
}

}  // namespace space
