#include "runtime/changes/change_list.hpp"

#include "messages/delimited.hpp"
#include "runtime/changes/contents.hpp"

namespace space::changes {
namespace {

result<bool> are_same(const archive::tree_entry& before, const archive::tree_entry& after) {
  const auto attributes = [](const struct stat& status) {
    return std::tie(status.st_mode, status.st_uid, status.st_gid);
  };
  if (attributes(before.status) != attributes(after.status)) return false;
  return have_same_contents(before, after);
}

}  // namespace

result<> write_change_list(const comparison& sides, const std::string& top,
                           const archive::sink& output) {
  const auto report = [&](const std::string& path, const version& before,
                          const version& after) -> result<archive::step> {
    if (before && after && SPACE_TRY(are_same(*before, *after))) return archive::step::enter;
    pb::Change change;
    change.set_kind(!before ? pb::Change::ADDED
                    : after ? pb::Change::CHANGED
                            : pb::Change::REMOVED);
    change.set_path('/' + path);
    change.set_is_folder(is_folder(after ? after : before));
    SPACE_TRY(output(with_length(change)));
    return archive::step::enter;
  };
  return walk(sides, top, report);
}

}  // namespace space::changes
