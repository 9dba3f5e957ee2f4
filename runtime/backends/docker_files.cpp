#include "runtime/backends/docker_files.hpp"

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>

#include "messages/frame.hpp"
#include "messages/guest_contract.hpp"
#include "runtime/backends/backend_set.hpp"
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

/// The API cannot mount an image, but a container can hand over its root. It is good until that
/// container is removed.
result<os::unique_fd> open_root(store& engine, const std::string& id, const std::string& tag) {
  if (tag.empty()) return os::unique_fd();
  const os::unique_fd door = SPACE_TRY(engine.doors.prepare(id, "space-guest"));
  json host;
  host["Binds"] = {engine.doors.path_of(id) + ":/dev/.space:ro"};
  host["CapAdd"] = {"SYS_ADMIN"};  // To copy a mount. Nothing of the image is run.
  SPACE_TRY(engine.create(
      id, tag, {{"Entrypoint", {guest_contract::path, "show-root"}}, {"HostConfig", host}}));
  SPACE_TRY(engine.api.post(engine.container(id) + "/start"));
  const os::unique_fd guest = SPACE_TRY(engine.doors.admit(id, door));
  auto shown = os::receive_packet(guest.get());
  if (!shown || shown->descriptors.empty())
    return fail(code::UNSUPPORTED, "the engine does not let a container copy its root's mount");
  return std::move(shown->descriptors.front());
}

result<> compare_in(store& engine, const std::array<std::string, 3>& containers,
                    const std::string& before, const std::string& after,
                    const pb::ReadFiles& request, int output) {
  std::array opening{
      std::async(std::launch::async, [&] { return open_root(engine, containers[1], before); }),
      std::async(std::launch::async, [&] { return open_root(engine, containers[2], after); })};
  const os::unique_fd worker = SPACE_TRY(start_worker(engine, containers[0]));
  pb::LauncherRequest order;
  *order.mutable_read_files() = request;
  SPACE_TRY(os::send_packet(worker.get(), order.SerializeAsString(), std::array{output}));
  for (auto& side : opening) {
    const os::unique_fd root = SPACE_TRY(side.get());
    const int number = root.get();
    SPACE_TRY(os::send_packet(worker.get(), "", std::span(&number, root ? 1 : 0)));
  }
  return outcome_of(worker).map([](const auto&) {});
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
  std::array<std::string, 3> containers;
  for (std::string& id : containers) id = new_sandbox_id("docker");
  result<> done = compare_in(engine, containers, before, after, request, output);
  std::vector<std::future<result<>>> removals;  // What fails, the next start removes.
  removals.reserve(containers.size());
  for (const std::string& id : containers)
    removals.push_back(std::async(std::launch::async, [&] { return engine.remove_container(id); }));
  return done;
}

}  // namespace space::docker
