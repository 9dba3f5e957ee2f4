#include "runtime/changes/layer.hpp"

#include "runtime/archive/packer.hpp"
#include "runtime/archive/whiteouts.hpp"

namespace space::changes {

// What may have changed goes in unread. Leaving out an equal file could part it from a new hard
// link, and would save little.
result<> write_layer(const comparison& sides, const archive::sink& output) {
  const archive::pack_options options{.shown_root = "/", .keep_identity = true};
  archive::packer out(output, options);
  const auto add = [&](const std::string& path, const version& before,
                       const version& after) -> result<archive::step> {
    if (archive::whiteouts::is_marker(path)) {
      return fail(code::UNSUPPORTED, "a name that starts with '.wh.' means a deletion in an OCI ",
                  "layer, so it cannot be exported");
    }
    if (after && archive::packer::can_pack(after->status)) {
      SPACE_TRY(out.add(*after));
    } else if (before) {
      SPACE_TRY(out.add_whiteout(path));
    }
    // A file or a whiteout takes the place of a whole folder.
    return is_folder(after) ? archive::step::enter : archive::step::skip;
  };
  SPACE_TRY(walk(sides, "", add));
  return out.finish();
}

}  // namespace space::changes
