#include "runtime/templates/fixtures.hpp"

#include <array>

#include "messages/guest_contract.hpp"
#include "runtime/archive/writer.hpp"

namespace space {
namespace {

using archive::entry_kind;

constexpr std::array mount_points{"dev", "proc", "sys"};

result<> write_fixtures(int root, archive::writer& out) {
  archive::folder_cursor folders(root, archive::links::stay_in_root);
  for (const char* name : mount_points) {
    SPACE_TRY(out.add({.path = name, .kind = entry_kind::folder, .mode = 0755}));
  }
  if (!folders.open("tmp")) {
    SPACE_TRY(out.add({.path = "tmp", .kind = entry_kind::folder, .mode = 01777}));
  }
  if (!folders.open("etc")) {
    SPACE_TRY(out.add({.path = "etc", .kind = entry_kind::folder, .mode = 0755}));
  }
  for (const auto& [path, text] : guest_contract::fixtures) {
    SPACE_TRY(out.add({.path = path, .size = text.size()}));
    SPACE_TRY(out.write(0, text));
  }
  // A branch's own id is mounted over it.
  const auto machine_id = archive::find_entry(folders, "etc/machine-id").value_or(std::nullopt);
  if (!machine_id || !S_ISREG(machine_id->status.st_mode)) {
    SPACE_TRY(out.add({.path = "etc/machine-id"}));
  }
  return out.finish();
}

}  // namespace

// As one more layer, so that whatever is in the way is dealt with as for any other.
result<> install_fixtures(int root, archive::unpacker& tree) {
  for (const char* name : mount_points) SPACE_TRY(archive::remove_tree(root, name));

  std::string layer;
  archive::writer out([&](std::string_view data) {
    layer += data;
    return result<>();
  });
  SPACE_TRY(write_fixtures(root, out));

  archive::reader input(archive::read_from(std::move(layer)));
  return tree.unpack(input);
}

}  // namespace space
