#include "runtime/changes/comparison.hpp"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "runtime/os/text.hpp"

namespace space::changes {
namespace {

using name_list = std::vector<std::string>;

const changed_paths::node no_change;

class side {
 public:
  explicit side(const tree& files) : folders_(files.root.get(), archive::links::refuse) {}

  result<version> find(const std::string& path) { return archive::find_entry(folders_, path); }

  result<name_list> list(const std::string& path) {
    return os::list_folder(SPACE_TRY(folders_.open(path)));
  }

 private:
  archive::folder_cursor folders_;
};

class pair_walker {
 public:
  pair_walker(const comparison& sides, const pair_visitor& visit)
      : before_(sides.before), after_(sides.after), hints_(sides.hints), visit_(visit) {}

  result<> run(const std::string& top) {
    path_ = top;
    if (!SPACE_TRY(before_.find(top)) && !SPACE_TRY(after_.find(top))) {
      return fail(code::NOT_FOUND, "no such file or folder, or it lies behind a symbolic link");
    }
    const changed_paths::node* hint = &hints_.nodes[changed_paths::root];
    for (const std::string_view part : split(top, "/")) hint = beneath(hint, std::string(part));
    SPACE_TRY(arrive(hint, true, true));

    while (!levels_.empty()) {
      level& deepest = levels_.back();
      if (deepest.next == deepest.names.size()) {
        levels_.pop_back();
        continue;
      }
      const std::string& name = deepest.names[deepest.next++];
      path_.resize(deepest.path_bytes);
      path_ = archive::join(path_, name);
      SPACE_TRY(arrive(beneath(deepest.hint, name), deepest.is_in_before, deepest.is_in_after));
    }
    return {};
  }

  const std::string& path() const { return path_; }

 private:
  struct level {
    size_t path_bytes;
    const changed_paths::node* hint;
    bool is_in_before;
    bool is_in_after;
    name_list names;
    size_t next = 0;
  };

  /// A moved folder's hint stands for all beneath it.
  const changed_paths::node* beneath(const changed_paths::node* hint, const std::string& name) {
    if (hint->is_moved) return hint;
    const auto found = hint->children.find(name);
    return found == hint->children.end() ? &no_change : &hints_.nodes[found->second];
  }

  result<> arrive(const changed_paths::node* hint, bool may_be_in_before, bool may_be_in_after) {
    const version before = may_be_in_before ? SPACE_TRY(before_.find(path_)) : std::nullopt;
    const version after = may_be_in_after ? SPACE_TRY(after_.find(path_)) : std::nullopt;
    if (!before && !after) return {};
    if (SPACE_TRY(visit_(path_, before, after)) == archive::step::skip) return {};
    level folder{path_.size(), hint, is_folder(before), is_folder(after)};
    if (!folder.is_in_before && !folder.is_in_after) return {};
    folder.names = SPACE_TRY(names_to_visit(folder));
    levels_.push_back(std::move(folder));
    return {};
  }

  result<name_list> names_to_visit(const level& folder) {
    if (!folder.is_in_before) return after_.list(path_);
    if (!folder.is_in_after) return before_.list(path_);
    const auto hinted = std::views::keys(folder.hint->children);
    if (!folder.hint->is_changed) return name_list(hinted.begin(), hinted.end());

    const name_list before = SPACE_TRY(before_.list(path_));
    const name_list after = SPACE_TRY(after_.list(path_));
    name_list names;
    if (folder.hint->is_moved) {
      std::ranges::set_union(before, after, std::back_inserter(names));
      return names;
    }
    name_list on_one_side;
    std::ranges::set_symmetric_difference(before, after, std::back_inserter(on_one_side));
    std::ranges::set_union(on_one_side, hinted, std::back_inserter(names));
    return names;
  }

  side before_;
  side after_;
  const changed_paths& hints_;
  const pair_visitor& visit_;
  std::string path_;
  std::vector<level> levels_;
};

}  // namespace

result<> walk(const comparison& sides, const std::string& top, const pair_visitor& visit) {
  pair_walker tour(sides, visit);
  const result<> outcome = tour.run(top);
  if (!outcome) return within(outcome.error(), in_quotes('/' + tour.path()));
  return {};
}

}  // namespace space::changes
