#include "runtime/changes/git_view.hpp"

#include <algorithm>

#include "runtime/changes/contents.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::changes {
namespace {

using archive::join;

constexpr uint64_t max_rules_bytes = mebibyte;
constexpr uint64_t max_index_bytes = 256 * mebibyte;

std::string path_of(std::span<const std::string> parts) {
  std::string path;
  for (const std::string& part : parts) path.append(path.empty() ? "" : "/").append(part);
  return path;
}

}  // namespace

git_view::git_view(const tree& files, const std::string& top)
    : files_(files),
      cursor_(files.root.get(), archive::links::refuse),
      top_depth_(split(top, "/").size()) {}

bool git_view::ignores(const std::string& path, bool is_folder) {
  move_to(path);
  return rules_ignore(parts_.size(), is_folder);
}

bool git_view::tracks(const std::string& path, bool is_folder) {
  move_to(path);
  repository* owner = folders_.back().owner.get();
  if (owner == nullptr) return false;
  if (!owner->index) {
    const std::string index_path = join(owner->git_folder, "index");
    if (!find_file(index_path, max_index_bytes)) return false;
    if (files_.mounted_at.empty() && ::fchdir(files_.root.get()) != 0) return false;
    owner->index.emplace(join(files_.mounted_at, index_path));
  }
  return owner->index->has(path_of(std::span(parts_).subspan(owner->depth)), is_folder);
}

void git_view::move_to(const std::string& path) {
  const std::vector<std::string_view> parts = split(path, "/");
  const size_t shared = std::ranges::mismatch(parts, parts_).in1 - parts.begin();
  parts_.resize(shared);
  parts_.insert(parts_.end(), parts.begin() + static_cast<ptrdiff_t>(shared), parts.end());
  folders_.resize(std::min({folders_.size(), shared + 1, parts_.size()}));
  while (folders_.size() < parts_.size()) enter(path_of(std::span(parts_).first(folders_.size())));
}

void git_view::enter(const std::string& path) {
  const size_t depth = folders_.size();
  folder entered;
  if (depth > 0) entered = {{}, rules_ignore(depth, true), folders_.back().owner};
  if (entered.is_ignored && depth <= top_depth_) {
    // The folder that was asked for is no part of a repository that ignores it.
    std::ranges::fill(folders_, folder());
    entered = {};
  }
  if (const auto git_folder = find_git_folder(path)) {
    const ignore_rules excluded(text_of(join(*git_folder, "info/exclude")));
    entered.owner = std::make_shared<repository>(repository{depth, *git_folder, excluded});
    entered.is_ignored = false;
  }
  if (entered.owner || depth >= top_depth_) {
    entered.rules = ignore_rules(text_of(join(path, ".gitignore")));
  }
  folders_.push_back(std::move(entered));
}

// About the path of the first `depth` parts. The nearest file that matches decides.
bool git_view::rules_ignore(size_t depth, bool is_folder) const {
  const folder& parent = folders_[depth - 1];
  if (parent.is_ignored) return true;
  const auto parts = std::span(parts_).first(depth);
  const size_t outermost = parent.owner ? parent.owner->depth : 0;
  for (size_t level = depth; level-- > outermost;) {
    const auto verdict = folders_[level].rules.ignores(parts.subspan(level), is_folder);
    if (verdict) return *verdict;
  }
  return parent.owner &&
         parent.owner->excluded.ignores(parts.subspan(outermost), is_folder).value_or(false);
}

// In a submodule or a linked worktree, .git is a file that names the folder.
std::optional<std::string> git_view::find_git_folder(const std::string& path) {
  const result<int> holder = cursor_.open(path);
  if (!holder || !os::exists(*holder, ".git")) return std::nullopt;
  constexpr std::string_view key = "gitdir:";
  const std::string pointer = text_of(join(path, ".git"));
  if (!pointer.starts_with(key)) return join(path, ".git");
  return archive::normal_path(trim(std::string_view(pointer).substr(key.size())), path);
}

version git_view::find_file(const std::string& path, uint64_t max_bytes) {
  const version found = archive::find_entry(cursor_, path).value_or(std::nullopt);
  const bool is_usable = found && S_ISREG(found->status.st_mode) &&
                         static_cast<uint64_t>(found->status.st_size) <= max_bytes;
  return is_usable ? found : std::nullopt;
}

std::string git_view::text_of(const std::string& path) {
  const version file = find_file(path, max_rules_bytes);
  return file ? contents_of(*file).value_or("") : "";
}

}  // namespace space::changes
