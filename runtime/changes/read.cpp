#include "runtime/changes/read.hpp"

#include "runtime/archive/pack.hpp"
#include "runtime/changes/change_list.hpp"
#include "runtime/changes/layer.hpp"
#include "runtime/changes/patch.hpp"

namespace space {
namespace {

result<changes::tree> open_tree(const std::string& path) {
  return changes::tree{path, SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY))};
}

result<> pack_tree(const changes::tree& files, const archive::sink& output) {
  return archive::pack(files.root.get(), output, {.shown_root = "/", .keep_identity = true});
}

result<> write_form(pb::ReadSnapshot::Form form, const changes::comparison& sides,
                    const std::string& top, const archive::sink& output) {
  switch (form) {
    case pb::ReadSnapshot::CHANGES:
      return changes::write_change_list(sides, top, output);
    case pb::ReadSnapshot::PATCH:
      return changes::write_patch(sides, top, output);
    case pb::ReadSnapshot::LAYER:
      return changes::write_layer(sides, output);
    case pb::ReadSnapshot::TEMPLATE:
      return pack_tree(sides.before, output);
    case pb::ReadSnapshot::WHOLE:
      return pack_tree(sides.after, output);
    default:
      return fail(code::UNSUPPORTED, "this node does not know that form of a snapshot");
  }
}

}  // namespace

result<> write_snapshot(pb::ReadSnapshot::Form form, const std::string& path,
                        const changed_paths& hints, int output_fd, const snapshot_roots& roots) {
  const changes::comparison sides{SPACE_TRY(open_tree(roots.before)),
                                  SPACE_TRY(open_tree(roots.after)), hints};
  return write_snapshot(form, path, sides, output_fd);
}

result<> write_snapshot(pb::ReadSnapshot::Form form, const std::string& path,
                        const changes::comparison& sides, int output_fd) {
  if (path.find('\0') != std::string::npos) return fail(code::INVALID, "the path has a NUL byte");
  archive::buffered_sink output(
      [output_fd](std::string_view data) { return os::write_all(output_fd, data); });
  SPACE_TRY(write_form(form, sides, archive::normal_path(path), std::ref(output)));
  return output.flush();
}

}  // namespace space
