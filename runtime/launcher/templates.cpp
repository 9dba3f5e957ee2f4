#include "runtime/launcher/templates.hpp"

#include <cstdio>

#include "messages/frame.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/sandbox_mounts.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/subvolumes.hpp"
#include "runtime/templates/import.hpp"

namespace space::launcher {
namespace {

result<std::string> unpack_in_child(const host& here, const pb::UnpackTemplate& request, int input,
                                    os::unique_fd mount) {
  SPACE_TRY(confine_to(std::move(mount), input, here.confinement));
  const auto root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY));
  const auto made =
      SPACE_TRY(unpack_template(request.request(), STDIN_FILENO, root.get(), request.max_bytes(),
                                {request.ca_certificate(), request.public_roots()}));
  pb::Template info;
  info.set_digest(made.digest);
  info.set_size_bytes(made.size_bytes);
  return info.SerializeAsString();
}

result<pb::Template> fill(const host& here, const std::string& draft,
                          const pb::UnpackTemplate& request, int input) {
  const auto subvolume = SPACE_TRY(storage::create_subvolume(here.files.templates(), draft));
  confined_child unpacker(
      [&](os::unique_fd mount) { return unpack_in_child(here, request, input, std::move(mount)); },
      false);
  SPACE_TRY(unpacker.start(first_id_of(here.first_id, file_work_range)));
  const auto mount =
      SPACE_TRY(os::clone_mount(AT_FDCWD, concat(staging::pool, "/templates/", draft)));
  SPACE_TRY(os::map_ids(mount.get(), unpacker.user_namespace()));
  const std::string answer = SPACE_TRY(unpacker.finish(mount.get()));
  if (answer.empty()) return fail(code::INTERNAL, "the process that unpacks the template died");
  SPACE_SYS(::syncfs(subvolume.get()), "flush the template");
  SPACE_TRY(storage::seal_subvolume(subvolume.get()));
  return parse<pb::Template>(answer);
}

}  // namespace

result<pb::Template> unpack_draft(const host& here, const std::string& draft,
                                  const pb::UnpackTemplate& request, int input) {
  auto info = fill(here, draft, request, input);
  if (!info) std::ignore = storage::delete_subvolume(here.files.templates(), draft);
  return info;
}

result<> publish_draft(const host& here, const std::string& draft, const std::string& digest) {
  if (!is_hex(digest)) return fail(code::INVALID, "a bad template digest");
  const int folder = here.files.templates();
  if (os::exists(folder, digest)) return storage::delete_subvolume(folder, draft);
  SPACE_SYS(::renameat(folder, draft.c_str(), folder, digest.c_str()), "name the template");
  SPACE_SYS(::fsync(folder), "flush the template's name");
  return {};
}

}  // namespace space::launcher
