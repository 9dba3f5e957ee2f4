#include "runtime/launcher/cargo.hpp"

#include "runtime/archive/pack.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/send_stream.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

result<> receive_processes(const host& here, const std::string& snapshot, int input) {
  const auto draft = SPACE_TRY(here.files.processes().begin_draft(snapshot));
  archive::reader tar(archive::read_from(input));
  archive::unpacker images(draft.get(), {.shown_root = "the saved processes"});
  SPACE_TRY(images.unpack(tar));
  SPACE_TRY(images.finish(draft.get()));
  return here.files.processes().publish(snapshot);
}

result<> receive_template(const host& here, const std::string& draft, uint32_t streams, int input) {
  const auto subvolume = SPACE_TRY(storage::create_subvolume(here.files.templates(), draft));
  SPACE_TRY(storage::receive_subvolume(subvolume.get(), streams, input));
  SPACE_SYS(::syncfs(subvolume.get()), "flush the template");
  return storage::seal_subvolume(subvolume.get());
}

}  // namespace

result<> send_cargo(const host& here, const std::string& name, const pb::Cargo& request,
                    int output) {
  if (request.kind() == pb::Cargo::PROCESSES) {
    return archive::pack(SPACE_TRY(here.files.processes().find(name)).get(),
                         [output](std::string_view data) { return os::write_all(output, data); });
  }
  const int folder =
      request.kind() == pb::Cargo::TEMPLATE ? here.files.templates() : here.files.snapshots();
  os::unique_fd base;
  if (is_hex(request.base()))
    base = SPACE_TRY(os::open_at(folder, request.base(), O_RDONLY | O_DIRECTORY));
  return storage::send_subvolume(SPACE_TRY(os::open_at(folder, name, O_RDONLY | O_DIRECTORY)).get(),
                                 base.get(), output);
}

result<pb::SnapshotFacts> receive_cargo(const host& here, const std::string& name,
                                        const pb::Cargo& request, int input) {
  pb::SnapshotFacts facts;
  if (request.kind() == pb::Cargo::PROCESSES) {
    SPACE_TRY(receive_processes(here, name, input));
  } else if (request.kind() == pb::Cargo::TEMPLATE) {
    SPACE_TRY(receive_template(here, name, request.streams(), input));
  } else {
    SPACE_TRY(here.files.make_snapshot(name, [&](int subvolume) {
      return storage::receive_subvolume(subvolume, request.streams(), input);
    }));
    const auto made = SPACE_TRY(os::open_at(here.files.snapshots(), name, O_RDONLY | O_DIRECTORY));
    facts.set_generation(SPACE_TRY(storage::birth_generation(made.get())));
  }
  return facts;
}

}  // namespace space::launcher
