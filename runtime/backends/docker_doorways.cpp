#include "runtime/backends/docker_doorways.hpp"

#include <poll.h>
#include <sys/stat.h>

#include "runtime/archive/tree.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::docker {

result<doorways> doorways::open(const std::string& path, const std::string& programs, uid_t user) {
  constexpr size_t node_digits = 12;
  if (path.find(':') != std::string::npos)
    return fail(code::INVALID, "an engine cannot mount ", path, ", since it has a ':' in it");
  doorways made;
  made.path_ = path;
  SPACE_TRY(os::make_folder(AT_FDCWD, path, 0700));
  made.folder_ = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  const int folder = made.folder_.get();
  if (!os::exists(folder, "node"))
    SPACE_TRY(os::replace_file(folder, "node", random_hex(node_digits), 0600));
  made.node_ = trim(SPACE_TRY(os::read_file(folder, "node")));
  if (!is_hex(made.node_)) return fail(code::INVALID, path, "/node is damaged");
  for (const char* name : {"space-guest", "space-files"}) {
    SPACE_TRY(os::replace_file(
        folder, name,
        SPACE_TRY(os::read_file(AT_FDCWD, concat(programs, '/', name), 256 * mebibyte)), 0555));
    SPACE_SYS(::fchownat(folder, name, user, -1, AT_SYMLINK_NOFOLLOW), "hand over ", name);
  }
  SPACE_SYS(::fchown(folder, user, -1), "hand over ", path);
  return made;
}

result<std::string> doorways::engine_mark() const {
  if (!os::exists(folder_.get(), "engine")) return "";
  return os::read_file(folder_.get(), "engine");
}

result<> doorways::keep_engine_mark(const std::string& mark) const {
  return os::replace_file(folder_.get(), "engine", mark, 0600);
}

result<os::unique_fd> doorways::prepare(const std::string& id, const char* program,
                                        const std::string& machine_id) const {
  remove(id);
  SPACE_TRY(os::make_folder(folder_.get(), id));
  SPACE_SYS(::linkat(folder_.get(), program, folder_.get(), concat(id, '/', program).c_str(), 0),
            "link ", program);
  if (!machine_id.empty()) {
    const auto file =
        SPACE_TRY(os::open_at(folder_.get(), id + "/machine-id", O_WRONLY | O_CREAT, 0444));
    SPACE_TRY(os::write_all(file.get(), machine_id + '\n'));
  }
  auto door = SPACE_TRY(os::listen_on(short_path(id + "/door.sock"), 1, SOCK_SEQPACKET));
  SPACE_SYS(::fchmodat(folder_.get(), (id + "/door.sock").c_str(), 0666, 0), "open the door");
  return door;
}

result<os::unique_fd> doorways::admit(const std::string& id, const os::unique_fd& door) const {
  constexpr int patience_ms = 20'000;
  pollfd knocked{door.get(), POLLIN, 0};
  if (SPACE_SYS(::poll(&knocked, 1, patience_ms), "wait for the container") == 0)
    return fail(code::UNSUPPORTED, "the container does not answer; the engine must see ", path_,
                " as spaced does");
  ::unlinkat(folder_.get(), (id + "/door.sock").c_str(), 0);
  return SPACE_FD(::accept4(door.get(), nullptr, nullptr, SOCK_CLOEXEC), "admit the container");
}

result<os::unique_fd> doorways::listen_for_guest(const std::string& id) const {
  constexpr int backlog = 64;
  return os::listen_on(short_path(id + ".sock"), backlog);
}

result<os::unique_fd> doorways::connect_to_guest(const std::string& id) const {
  return os::connect_to(short_path(id + ".sock"));
}

void doorways::remove(const std::string& id) const {
  ::unlinkat(folder_.get(), (id + ".sock").c_str(), 0);
  std::ignore = archive::remove_tree(folder_.get(), id);
}

result<std::vector<std::string>> doorways::list() const {
  auto names = SPACE_TRY(os::list_folder(folder_.get()));
  std::erase_if(names, [](const std::string& name) { return !is_hex(name); });
  return names;
}

}  // namespace space::docker
