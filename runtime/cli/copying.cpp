#include "runtime/cli/copying.hpp"

#include "runtime/cli/console.hpp"
#include "runtime/cli/progress_bar.hpp"

namespace space::cli {
namespace {

/// What `diff` compares with from now on, so that the copied files do not count as changes.
result<> mark_start(client& node, const std::string& id) {
  pb::TakeSnapshot request;
  request.set_session(id);
  request.set_kind(pb::Snapshot::START);
  request.set_files_only(true);
  SPACE_TRY(for_option("--copy", node.snapshot(request)));
  return {};
}

}  // namespace

result<> copy_with_progress(client& node, const std::string& session, copy_direction direction,
                            const copy_paths& paths, copy_options options, copy_mode mode) {
  const bool inwards = direction == copy_direction::in;
  progress_bar bar(inwards ? "Copying in" : "Copying out");
  options.on_progress = bar.updater();
  options.on_left_out = [&bar](const std::string& line) {
    bar.erase();
    say(line);
  };
  return inwards ? copy_in(node, session, paths.host, paths.sandbox, options, mode)
                 : copy_out(node, session, paths.sandbox, paths.host, options, mode);
}

result<std::string> create_with_files(client& node, pb::CreateSession request,
                                      const std::vector<copy_paths>& copies) {
  // Should we be killed halfway through a copy, nobody knows the id: it must not stay for good.
  const bool keep_once_copied = request.lifetime() == pb::UNTIL_REMOVED && !copies.empty();
  if (keep_once_copied) request.set_lifetime(pb::UNTIL_KEPT);
  const std::string id = SPACE_TRY(node.create(request)).id();
  auto fill = [&]() -> result<std::string> {
    for (const copy_paths& paths : copies) {
      SPACE_TRY(for_option(
          "--copy", copy_with_progress(node, id, copy_direction::in, paths, {}, copy_mode::exact)));
    }
    if (!copies.empty() && request.lifetime() != pb::WITH_CLIENT) SPACE_TRY(mark_start(node, id));
    if (keep_once_copied) SPACE_TRY(node.keep(id));
    return id;
  };
  result<std::string> filled = fill();
  if (!filled) std::ignore = node.remove(id);
  return filled;
}

}  // namespace space::cli
