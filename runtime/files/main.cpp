// space-files: in a container of its own, does for the Docker backend what the launcher's confined
// children do for the others. Its node sends a request with a socket, and then a socket for
// the template's tar, or the root of each side of a comparison.
#include "messages/frame.hpp"
#include "messages/guest_contract.hpp"
#include "messages/launcher.pb.h"
#include "runtime/archive/pack.hpp"
#include "runtime/changes/read.hpp"
#include "runtime/changes/tree_changes.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/templates/import.hpp"

namespace space {
namespace {

/// What an engine lays over every image.
constexpr std::array engine_files{".dockerenv",  "run/.containerenv", "etc/hostname",
                                  "etc/hosts",   "etc/resolv.conf",   "etc/mtab",
                                  "dev/console", "dev/pts",           "dev/shm"};

result<os::unique_fd> new_folder(const char* path) {
  SPACE_TRY(os::make_folder(AT_FDCWD, path));
  return os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
}

result<os::unique_fd> next_socket(int node) {
  return std::move(SPACE_TRY(os::receive_packet(node)).descriptors.at(0));
}

result<> unpack(int node, const pb::UnpackTemplate& request, int input) {
  const os::unique_fd root = SPACE_TRY(new_folder("/new"));
  const imported made =
      SPACE_TRY(unpack_template(request.request(), input, root.get(), request.max_bytes(),
                                {request.ca_certificate(), request.public_roots()}));
  pb::Reply reply;
  reply.mutable_template_info()->set_digest(made.digest);
  reply.mutable_template_info()->set_size_bytes(made.size_bytes);
  SPACE_TRY(os::send_packet(node, reply.SerializeAsString()));
  const os::unique_fd output = SPACE_TRY(next_socket(node));
  const auto write = [&](std::string_view data) { return os::write_all(output.get(), data); };
  return archive::pack(root.get(), write, {.shown_root = "/", .keep_identity = true});
}

/// What it removes is gone only from a container that was made for this.
result<changes::tree> receive_side(int node) {
  const os::packet side = SPACE_TRY(os::receive_packet(node));
  if (side.descriptors.empty()) return changes::tree{"", SPACE_TRY(new_folder("/empty"))};
  os::unique_fd root =
      SPACE_TRY(os::open_at(side.descriptors[0].get(), ".", O_RDONLY | O_DIRECTORY));
  for (const char* name : engine_files) std::ignore = archive::remove_tree(root.get(), name);
  return changes::tree{"", std::move(root)};
}

result<> compare(int node, const pb::ReadFiles& request, int output) {
  changed_paths hints;
  changes::tree before = SPACE_TRY(receive_side(node));
  const changes::comparison sides{std::move(before), SPACE_TRY(receive_side(node)), hints};
  if (request.form() != pb::ReadSnapshot::TEMPLATE && request.form() != pb::ReadSnapshot::WHOLE)
    hints = SPACE_TRY(find_changed_paths(sides.before.root.get(), sides.after.root.get()));
  return write_snapshot(request.form(), request.path(), sides, output);
}

result<> serve(int node) {
  const os::packet order = SPACE_TRY(os::receive_packet(node));
  const auto request = SPACE_TRY(parse<pb::LauncherRequest>(order.data));
  SPACE_TRY(os::make_folder(AT_FDCWD, "/work"));
  SPACE_SYS(::chroot("/work"), "leave the host's libraries behind");
  SPACE_SYS(::chdir("/"), "enter the root");
  const int socket = order.descriptors.at(0).get();
  return request.has_read_files() ? compare(node, request.read_files(), socket)
                                  : unpack(node, request.unpack_template(), socket);
}

}  // namespace
}  // namespace space

int main() {
  using namespace space;
  const auto node = os::connect_to(guest_contract::door_path, SOCK_SEQPACKET);
  if (!node) return 1;
  const result<> served = serve(node->get());
  return os::send_packet(node->get(),
                         (served ? done_reply() : to_reply(served.error())).SerializeAsString())
             ? 0
             : 1;
}
