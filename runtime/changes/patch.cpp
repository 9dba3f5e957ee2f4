#include "runtime/changes/patch.hpp"

#include "runtime/changes/contents.hpp"
#include "runtime/changes/file_patch.hpp"
#include "runtime/changes/git_view.hpp"
#include "runtime/os/text.hpp"

namespace space::changes {
namespace {

using archive::step;

/// Git knows nothing of FIFOs and sockets, and of folders only what they hold.
version as_file(const version& entry) { return entry && has_contents(*entry) ? entry : version(); }

result<step> check_top(const version& before, const version& after) {
  if (is_folder(after ? after : before)) return step::enter;
  const bool is_link = S_ISLNK((after ? after : before)->status.st_mode);
  return fail(code::INVALID, is_link ? "is a symbolic link" : "is not a folder",
              ", and a patch is made of a folder");
}

class project_files {
 public:
  project_files(const comparison& sides, const std::string& top)
      : sides_(sides), top_(top), before_(sides.before, top), after_(sides.after, top) {}

  /// Visits each file that may have changed and that git would not overlook.
  result<> for_each(const std::function<result<>(const file_change&)>& visit) {
    const auto choose = [&](const std::string& path, const version& before,
                            const version& after) -> result<step> {
      if (path == top_) return check_top(before, after);
      SPACE_TRY(archive::check_path_length(path));
      if (lower_case(archive::name_of(path)) == ".git") return step::skip;
      const file_change change{path.substr(top_.empty() ? 0 : top_.size() + 1), as_file(before),
                               as_file(after)};
      // A file that is gone may have taken its rules along.
      if ((change.before || change.after) && counts(change.after ? after_ : before_, path, false)) {
        SPACE_TRY(visit(change));
      }
      const bool enters = (is_folder(before) || is_folder(after)) &&
                          counts(is_folder(after) ? after_ : before_, path, true);
      return enters ? step::enter : step::skip;
    };
    return walk(sides_, top_, choose);
  }

 private:
  /// The host's copy still tracks what the sandbox's index has dropped, so both indexes count.
  bool counts(git_view& rules, const std::string& path, bool is_folder) {
    return !rules.ignores(path, is_folder) || after_.tracks(path, is_folder) ||
           before_.tracks(path, is_folder);
  }

  const comparison& sides_;
  const std::string& top_;
  git_view before_;
  git_view after_;
};

}  // namespace

result<> write_patch(const comparison& sides, const std::string& top, const archive::sink& output) {
  project_files files(sides, top);
  // Before any output, or `git apply` at the end of a pipe would take half a patch for the whole.
  SPACE_TRY(files.for_each(check_file_size));
  return files.for_each(
      [&](const file_change& change) { return write_file_patch(change, output); });
}

}  // namespace space::changes
