#include "runtime/launcher/machines.hpp"

#include <poll.h>
#include <sys/stat.h>

#include "messages/frame.hpp"
#include "messages/ids.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/jail.hpp"
#include "runtime/launcher/machine_disks.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::launcher {
namespace {

/// Each file is mounted by itself, so the VMM can put nothing into the pool.
result<jail_contents> files_for(const host& here, const std::string& id,
                                const pb::StartMachine& request, jailed_command& command) {
  constexpr uint64_t max_state_bytes = 64 * mebibyte;
  SPACE_TRY(prepare_machine_volume(here, id, request));
  jail_contents contents;
  command.max_file_bytes = max_state_bytes;
  for (const char* name :
       {machine_file::disk, machine_file::memory, machine_file::state, machine_file::second_disk}) {
    const std::string path = concat(staging::pool, "/volumes/", id, '/', name);
    struct stat status{};
    SPACE_SYS(::stat(path.c_str(), &status), "inspect the machine's ", name);
    command.max_file_bytes = std::max<uint64_t>(command.max_file_bytes, status.st_size);
    SPACE_SYS(::chown(path.c_str(), command.user, command.user), "hand over the machine's ", name);
    // Its branches map `memory` as other users. No one else can reach the pool.
    SPACE_SYS(::chmod(path.c_str(), 0644), "hand over the machine's ", name);
    SPACE_TRY(contents.add(path, name, true));
  }
  if (!request.shared_memory().empty())
    SPACE_TRY(contents.add(
        concat(staging::pool, "/snapshots/", request.shared_memory(), '/', machine_file::memory),
        "shared"));
  SPACE_TRY(contents.add(SPACE_TRY(template_disk(here, request.template_digest())), "template"));
  SPACE_TRY(os::among_mounts_of(here.host_mounts.get(),
                                [&] { return contents.add(here.paths.image, "image"); }));
  return contents;
}

}  // namespace

result<> start_machine(const host& here, const std::string& id, const pb::StartMachine& request,
                       int console) {
  const auto is_absent_or_hex = [](const std::string& name) {
    return name.empty() || is_hex(name);
  };
  if (!is_in_machine(id) || !is_hex(request.template_digest()) ||
      !is_absent_or_hex(request.second_disk()) || !is_absent_or_hex(request.shared_memory()) ||
      request.id_range() < first_sandbox_range || request.id_range() >= range_count) {
    return fail(code::INVALID, "a bad template digest, snapshot or id range");
  }
  SPACE_TRY(stop_sandbox(here, id));  // Two machines on one disk would corrupt it.
  SPACE_TRY(here.cgroups.create(id));
  SPACE_TRY(here.cgroups.set_limits(id, request.limits()));
  jailed_command command{{request.arguments().begin(), request.arguments().end()},
                         first_id_of(here.first_id, request.id_range()),
                         SPACE_TRY(here.cgroups.doors_to_work(id)),
                         console};
  jail_contents contents = SPACE_TRY(files_for(here, id, request, command));
  if (request.is_firecracker()) {
    SPACE_TRY(start_under_jailer(here, command, contents));
  } else {
    if (!request.shared_memory().empty()) command.input = machine_file::state;
    command.argv.insert(command.argv.begin(), here.paths.qemu);
    SPACE_TRY(start_in_jail(here, command, std::move(contents)));
  }
  return {};
}

result<os::unique_fd> connect_to_machine(const host& here, const std::string& id,
                                         pb::MachineSocket which) {
  constexpr int max_attempts = 30'000;
  const std::string name = lower_case(pb::MachineSocket_Name(which));
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    const auto vmm = find_guest(here, id);
    if (!vmm) break;
    // Until it has left root, the jailer is not in its jail. The VMM may have planted a link.
    const auto root = os::open_at(AT_FDCWD, concat("/proc/", vmm->pid, "/root"), O_PATH);
    const auto socket = root && vmm->id_range < range_count
                            ? os::open_at(root->get(), name + ".sock", O_PATH, 0,
                                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS)
                            : fail(code::NOT_FOUND, "");
    if (!socket && socket.error().code != code::NOT_FOUND) return failure(socket.error());
    if (socket) {
      auto connected = os::connect_to(concat("/proc/self/fd/", socket->get()));
      if (connected || connected.error().system_error != ECONNREFUSED) return connected;
    }
    pollfd ended{vmm->pidfd.get(), POLLIN, 0};
    if (::poll(&ended, 1, 1) == 1) break;
  }
  return fail(code::SANDBOX_LOST, "its machine has ended");
}

result<pb::MachineShape> read_machine_shape(const host& here, const std::string& id) {
  return parse<pb::MachineShape>(
      SPACE_TRY(os::read_file(here.files.volumes(), concat(id, '/', machine_file::shape))));
}

result<> save_machine_memory(const host& here, const std::string& id) {
  const auto vmm = find_guest(here, id);
  if (!vmm) return fail(code::SANDBOX_LOST, "its machine has ended");
  return write_back_memory(here, id, vmm->pid);
}

}  // namespace space::launcher
