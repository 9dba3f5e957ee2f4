#include "runtime/backends/docker_files.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "messages/frame.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/units.hpp"

namespace space::docker {
namespace {

constexpr const char* empty_tag = "empty";

/// On an empty image, with the host's libraries.
result<os::unique_fd> start_worker(store& engine, const std::string& id) {
  constexpr size_t empty_tar_bytes = 1024;
  static std::mutex making;
  if (const std::lock_guard turn(making); !SPACE_TRY(engine.has_image(empty_tag)))
    SPACE_TRY(engine.import_image(empty_tag, [](int output) {
      return os::write_all(output, std::string(empty_tar_bytes, '\0'));
    }));
  const os::unique_fd door = SPACE_TRY(engine.doors.prepare(id, "space-files"));
  json binds{engine.doors.path_of(id) + ":/dev/.space:ro"};
  for (const char* folder : {"/usr/lib", "/lib", "/lib64"}) {
    if (os::exists(AT_FDCWD, folder))
      binds.push_back(concat(std::filesystem::canonical(folder).string(), ':', folder, ":ro"));
  }
  const json host{
      {"Binds", binds},
      {"Memory", 2 * gibibyte},
      {"CapAdd", {"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP", "SYS_CHROOT"}},
      {"SecurityOpt", {"no-new-privileges"}}};
  SPACE_TRY(engine.create(id, empty_tag,
                          {{"Entrypoint", {"/dev/.space/space-files"}}, {"HostConfig", host}}));
  SPACE_TRY(engine.api.post(engine.container(id) + "/start"));
  return engine.doors.admit(id, door);
}

result<pb::Reply> outcome_of(const os::unique_fd& worker) {
  const auto said = os::receive_packet(worker.get());
  if (!said) return fail(code::INTERNAL, "the process that works on the files died");
  auto reply = SPACE_TRY(parse<pb::Reply>(said->data));
  if (reply.has_error()) return failure(to_error(reply.error()));
  return reply;
}

}  // namespace

result<pb::Template> unpack_image(store& engine, const std::string& tag,
                                  const pb::UnpackTemplate& request, int input) {
  pb::Template made;
  SPACE_TRY(engine.with_container([&](const std::string& id) -> result<> {
    const os::unique_fd worker = SPACE_TRY(start_worker(engine, id));
    pb::LauncherRequest order;
    *order.mutable_unpack_template() = request;
    SPACE_TRY(os::send_packet(worker.get(), order.SerializeAsString(), std::array{input}));
    made = SPACE_TRY(outcome_of(worker)).template_info();
    return engine.import_image(tag, [&](int output) -> result<> {
      SPACE_TRY(os::send_packet(worker.get(), "", std::array{output}));
      return outcome_of(worker).map([](const auto&) {});
    });
  }));
  return made;
}

result<> compare_images(store& engine, const std::string& before, const std::string& after,
                        const pb::ReadFiles& request, int output) {
  return engine.with_container([&](const std::string& id) -> result<> {
    const os::unique_fd worker = SPACE_TRY(start_worker(engine, id));
    pb::LauncherRequest order;
    *order.mutable_read_files() = request;
    SPACE_TRY(os::send_packet(worker.get(), order.SerializeAsString(), std::array{output}));
    for (const std::string& tag : {before, after}) {
      os::socket_pair tar = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
      SPACE_TRY(os::send_packet(worker.get(), "", std::array{tar.theirs.get()}));
      tar.theirs.reset();
      const result<> sent = tag.empty() ? result<>() : engine.export_image(tag, tar.ours.get());
      tar.ours.reset();
      const auto taken = outcome_of(worker);
      if (!sent && (taken || sent.error().code != code::INTERRUPTED)) return sent;
      SPACE_TRY(taken);
    }
    return outcome_of(worker).map([](const auto&) {});
  });
}

}  // namespace space::docker
