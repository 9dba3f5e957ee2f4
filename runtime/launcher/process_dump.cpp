#include "runtime/launcher/process_dump.hpp"

#include <linux/kcmp.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "messages/guest_contract.hpp"
#include "runtime/launcher/criu.hpp"
#include "runtime/launcher/criu_images.hpp"
#include "runtime/launcher/criu_log.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/process_restore.hpp"
#include "runtime/launcher/process_status.hpp"
#include "runtime/launcher/reset_sockets.hpp"
#include "runtime/launcher/sandbox_mounts.hpp"
#include "runtime/launcher/sandboxes.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

using namespace std::chrono_literals;
using pb::criu::Options;

constexpr uint32_t largest_deleted_file = 2 * gibibyte;

std::string of_process(pid_t pid, const std::string& name) {
  return concat("/proc/", pid, '/', name);
}

/// Whether any row of one of the sandbox's tables in /proc/net is `wanted`.
bool has_socket(pid_t guest, const char* table,
                const std::function<bool(const std::vector<std::string_view>&)>& wanted) {
  const std::string text =
      os::read_file(AT_FDCWD, of_process(guest, concat("net/", table)), gibibyte).value_or("");
  const auto rows = split(text, "\n");
  return rows.size() > 1 && std::any_of(rows.begin() + 1, rows.end(), [&](std::string_view row) {
           return wanted(split(row, " "));
         });
}

/// Reading a table of TCP sockets walks the whole host's, which takes milliseconds. A count is
/// quick.
bool may_have_connections(pid_t guest) {
  constexpr uint64_t two_ends_and_the_guests_listener = 3;
  uint64_t sockets = 0;
  for (const char* table : {"net/sockstat", "net/sockstat6"}) {
    const std::string text = os::read_file(AT_FDCWD, of_process(guest, table)).value_or("");
    for (const std::string_view line : split(text, "\n")) {
      if (line.starts_with("TCP")) sockets += to_number(split(line, " ").at(2)).value_or(0);
    }
  }
  return sockets >= two_ends_and_the_guests_listener;
}

/// Until the guest has closed its end of the channel, and the node its ends of the connections that
/// left the sandbox. If one stays, CRIU says so.
void await_hang_up(pid_t guest) {
  const auto is_channel = [](const auto& row) {
    constexpr std::string_view listening = "00010000";
    return row.size() == 8 && row[7] == guest_contract::socket_name && row[3] != listening;
  };
  // The node's end has the address that was dialled, and an inode once it has been accepted.
  const auto is_nodes_end = [](const auto& row) {
    constexpr std::string_view established = "01";
    if (row.size() < 10 || row[3] != established || row[9] == "0") return false;
    uint32_t address = 0;
    std::from_chars(row[1].begin(), row[1].end(), address, 16);
    return ntohl(address) >> 24 != IN_LOOPBACKNET && ntohl(address) != guest_contract::own_address;
  };
  const auto give_up_at = std::chrono::steady_clock::now() + 5s;
  while ((has_socket(guest, "unix", is_channel) ||
          (may_have_connections(guest) && has_socket(guest, "tcp", is_nodes_end))) &&
         std::chrono::steady_clock::now() < give_up_at)
    std::this_thread::sleep_for(200us);
}

bool has_connections(pid_t guest) {
  const auto is_connected = [](const auto& row) {
    constexpr std::string_view listening = "0A";
    constexpr std::string_view time_wait = "06";
    return row.size() > 3 && row[3] != listening && row[3] != time_wait;
  };
  return may_have_connections(guest) &&
         (has_socket(guest, "tcp", is_connected) || has_socket(guest, "tcp6", is_connected));
}

/// Between vfork and exec, a child has its parent's memory and the parent cannot be stopped. That
/// passes in a moment, so the workload is let run for one.
result<> freeze_for_dump(const host& here, const std::string& id) {
  constexpr int max_attempts = 100;
  for (int attempt = 1;; ++attempt) {
    SPACE_TRY(here.cgroups.freeze(id, true));
    pid_t borrower = 0;
    for (const pid_t pid : here.cgroups.work_processes(id)) {
      const process_status status(pid);
      if (status.tracer() != 0) {
        return fail(code::WRONG_STATE, describe_process(pid), " cannot be saved: it is traced by ",
                    describe_process(status.tracer()));
      }
      if (::syscall(SYS_kcmp, pid, status.parent(), KCMP_VM, 0, 0) == 0) borrower = pid;
    }
    if (borrower == 0) return {};
    if (attempt == max_attempts) {
      return fail(code::WRONG_STATE, describe_process(borrower),
                  " cannot be saved: it shares its parent's memory");
    }
    SPACE_TRY(here.cgroups.freeze(id, false));
    std::this_thread::sleep_for(attempt * 100us);
  }
}

/// On cgroups v1, seizing a process that is both stopped and frozen waits for its thaw. It cannot
/// run anyway, so while this lives it stands beside the guest, in the freezer's hierarchy only.
class stopped_processes {
 public:
  stopped_processes(const host& here, const std::string& id, pid_t guest)
      : here_(here), id_(id), guest_(guest) {
    if (here.cgroups.is_v2()) return;
    for (const pid_t pid : here.cgroups.work_processes(id)) {
      // Its state reads as frozen.
      if (os::read_file(AT_FDCWD, of_process(pid, "wchan")).value_or("") == "do_signal_stop")
        write(here.cgroups.freezer_paths(id).second + "/cgroup.procs", concat(pid));
    }
  }
  ~stopped_processes() {
    if (here_.cgroups.is_v2() || !move_back() || !move_back()) return;
    // A timer has woken one, and it has forked. Frozen, its children cannot keep ahead.
    constexpr int max_rounds = 1000;
    const std::string state = here_.cgroups.freezer_paths(id_).second + "/freezer.state";
    write(state, "FROZEN");
    for (int round = 0; round < max_rounds && move_back(); ++round)
      std::this_thread::sleep_for(1ms);
    write(state, "THAWED");
  }
  stopped_processes(const stopped_processes&) = delete;
  stopped_processes& operator=(const stopped_processes&) = delete;

 private:
  /// False if the guest was alone.
  bool move_back() const {
    std::vector<pid_t> others = here_.cgroups.guest_processes(id_);
    std::erase(others, guest_);
    for (const pid_t pid : others)
      write(here_.cgroups.freezer_paths(id_).first + "/cgroup.procs", concat(pid));
    return !others.empty();
  }

  void write(const std::string& path, const std::string& value) const {
    std::ignore = os::among_mounts_of(here_.host_mounts.get(),
                                      [&] { return os::write_file(AT_FDCWD, path, value); });
  }

  const host& here_;
  const std::string& id_;
  const pid_t guest_;
};

/// The kernel shows it by the owner of the guest's entries in /proc.
result<> set_dumpable(const running_guest& guest, bool dumpable) {
  const int signal = dumpable ? guest_contract::dumpable_signal : guest_contract::undumpable_signal;
  const auto give_up_at = std::chrono::steady_clock::now() + 10s;
  for (auto pause = 50us; std::chrono::steady_clock::now() < give_up_at; pause += pause / 2) {
    struct stat status{};
    SPACE_SYS(::stat(of_process(guest.pid, "fd").c_str(), &status), "find the guest");
    if ((status.st_uid != 0) == dumpable) return {};
    // The guest heeds only tgkill, which takes no pidfd. The first call proves the pid still its.
    SPACE_SYS(::syscall(SYS_pidfd_send_signal, guest.pidfd.get(), 0, nullptr, 0), "find the guest");
    SPACE_SYS(::syscall(SYS_tgkill, guest.pid, guest.pid, signal), "signal the guest");
    std::this_thread::sleep_for(pause);
  }
  return fail(code::INTERNAL, "the sandbox's guest does not answer");
}

/// CRIU seizes a frozen cgroup and all beneath it. The guest stands beside the workload, so links
/// make it look as if it stood beneath.
result<std::string> add_freezer(const host& here, const std::string& id, const criu_run& criu) {
  const auto [work, guest] = here.cgroups.freezer_paths(id);
  const char* files =
      here.cgroups.is_v2() ? "cgroup.freeze cgroup.events cgroup.threads" : "freezer.state tasks";
  std::string path = SPACE_TRY(criu.add_folder("freezer"));
  SPACE_TRY(criu.add_link("freezer/guest", guest));
  for (const std::string_view file : split(files, " "))
    SPACE_TRY(criu.add_link(concat("freezer/", file), concat(work, '/', file)));
  return path;
}

/// An overlay cannot open a file by its handle, so CRIU searches these for what inotify watches.
/// The likely places come first.
void add_places_to_search(const host& here, const std::string& id, pid_t guest, Options& options) {
  constexpr size_t max_bytes = 32 * kibibyte;
  size_t bytes = 0;
  const auto add = [&](const std::string& path) {
    if (path.size() <= 1 || std::ranges::count(options.irmap_scan_paths(), path) > 0) return;
    bytes += path.size();
    if (bytes < max_bytes) options.add_irmap_scan_paths(path);
  };
  for (const pid_t pid : here.cgroups.work_processes(id)) {
    std::error_code gone;
    add(std::filesystem::read_symlink(of_process(pid, "cwd"), gone));
  }
  for (const std::string& name :
       os::list_folder(AT_FDCWD, of_process(guest, "root")).value_or(std::vector<std::string>())) {
    if (name != "proc" && name != "sys" && name != "dev" && name != "usr") add('/' + name);
  }
  options.add_irmap_scan_paths("/usr");
}

result<std::string> key_of_file(pid_t pid, int fd) {
  struct statx status{};
  SPACE_SYS(::statx(AT_FDCWD, of_process(pid, concat("fd/", fd)).c_str(), 0,
                    STATX_INO | STATX_MNT_ID, &status),
            "inspect the guest's cgroup files");
  std::array<char, 64> key{};
  std::ignore =
      std::snprintf(key.data(), key.size(), "file[%llx:%llx]", status.stx_mnt_id, status.stx_ino);
  return key.data();
}

/// Of the images whose names begin so. The guest's program is shared, and left out.
uint64_t size_of_images(int images, std::string_view prefix) {
  uint64_t bytes = 0;
  for (const std::string& name : os::list_folder(images).value_or(std::vector<std::string>())) {
    struct stat status{};
    if (name.starts_with(prefix) && name != storage::process_store::guest_name &&
        ::fstatat(images, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
      bytes += status.st_size;
  }
  return bytes;
}

/// CRIU copies each deleted file that is open, in full even if they all share their blocks. Some
/// may be of /dev/shm, and so count as memory.
result<uint64_t> room_for_deleted_files(const host& here, const std::string& id) {
  const auto volume = SPACE_TRY(os::open_at(here.files.volumes(), id, O_RDONLY | O_DIRECTORY));
  const uint64_t disk = SPACE_TRY(storage::limit_of(volume.get()));
  return disk == 0 ? UINT64_MAX : disk + here.cgroups.measure(id).memory_bytes();
}

result<pb::SnapshotFacts> dump(const host& here, const std::string& id, const running_guest& guest,
                               const std::string& snapshot, int images,
                               pb::criu::Manifest& manifest) {
  criu_run criu =
      SPACE_TRY(criu_run::prepare(here, images, first_id_of(here.first_id, guest.id_range)));
  Options& options = criu.options;
  options.set_pid(guest.pid);
  options.set_leave_running(true);
  options.set_link_remap(true);
  options.set_ghost_limit(largest_deleted_file);
  options.set_tcp_skip_in_flight(true);
  options.add_cgroup_dump_controller("none");
  options.set_freeze_cgroup(SPACE_TRY(add_freezer(here, id, criu)));
  for (const planned_mount& each : plan_borrowed_mounts(id, here.cgroups))
    options.add_external(concat("mnt[/", each.target, "]:", each.target));
  const size_t doors = SPACE_TRY(here.cgroups.doors_to_work(id)).size();
  for (int door = 0; std::cmp_less(door, doors); ++door) {
    manifest.add_cgroup_doors(
        SPACE_TRY(key_of_file(guest.pid, guest_contract::first_cgroup_fd + door)));
    options.add_external(manifest.cgroup_doors(door));
  }

  SPACE_TRY(freeze_for_dump(here, id));
  SPACE_TRY(set_dumpable(guest, true));
  const stopped_processes set_aside(here, id, guest.pid);
  add_places_to_search(here, id, guest.pid, options);
  // The kernel moves packets even between frozen processes. To stop that takes time.
  manifest.set_network_lock(has_connections(guest.pid) ? Options::NFTABLES : Options::SKIP);
  options.set_network_lock(manifest.network_lock());

  const uint64_t room = SPACE_TRY(room_for_deleted_files(here, id));
  bool is_too_large = false;
  const auto watch_deleted_files = [&] {
    is_too_large = is_too_large || size_of_images(images, "ghost-file-") > room;
    // CRIU then gives up at its next image. Killed, it would leave its code in the processes.
    if (is_too_large) std::ignore = here.files.processes().remove(snapshot);
  };

  pb::SnapshotFacts facts;
  std::optional<std::chrono::steady_clock::time_point> seizing_since;
  const auto on_stage = [&](const pb::criu::Stage& stage) -> result<> {
    seizing_since.reset();
    if (stage.name() == "pre-dump") seizing_since = std::chrono::steady_clock::now();
    if (stage.name() != "post-dump") return {};
    watch_deleted_files();
    note_reset_sockets(here.cgroups.work_processes(id), manifest);
    // Only until this stage ends do open files that have lost their names have spare ones.
    facts = SPACE_TRY(here.files.snapshot_volume(id, snapshot));
    return {};
  };
  const auto meanwhile = [&] {
    // For a stopped thread that went unnoticed.
    if (seizing_since && std::chrono::steady_clock::now() > *seizing_since + 5s)
      std::ignore = here.cgroups.freeze(id, false);
    watch_deleted_files();
  };
  const result<> dumped = criu.run(pb::criu::DUMP, on_stage, meanwhile);
  if (is_too_large) {
    return fail(code::WRONG_STATE,
                "the processes cannot be saved: the deleted files that they have open are "
                "together larger than the disk limit");
  }
  SPACE_TRY(dumped);
  return facts;
}

/// Publishes what `fill` makes, or leaves nothing of it.
result<pb::SnapshotFacts> with_draft(const host& here, const std::string& snapshot,
                                     const std::function<result<pb::SnapshotFacts>(int)>& fill) {
  const auto draft = SPACE_TRY(here.files.processes().begin_draft(snapshot));
  auto facts = fill(draft.get());
  const result<> kept = facts ? here.files.processes().publish(snapshot) : failure(facts.error());
  if (kept) return facts;
  std::ignore = here.files.delete_snapshot(snapshot);
  return failure(kept.error());
}

}  // namespace

result<pb::SnapshotFacts> snapshot_with_processes(const host& here, const std::string& id,
                                                  const std::string& snapshot) {
  const auto guest = find_guest(here, id);
  if (!guest) return fail(code::SANDBOX_LOST, "its sandbox has ended");
  return with_draft(here, snapshot, [&](int images) -> result<pb::SnapshotFacts> {
    SPACE_TRY(here.files.processes().add_guest(
        images, SPACE_TRY(storage::read_program(AT_FDCWD, of_process(guest->pid, "exe")))));
    await_hang_up(guest->pid);
    const bool was_frozen = here.cgroups.is_told_to_freeze(id);
    pb::criu::Manifest manifest;
    auto facts = dump(here, id, *guest, snapshot, images, manifest);
    const result<> closed = set_dumpable(*guest, false);
    SPACE_TRY(here.cgroups.freeze(id, was_frozen));
    SPACE_TRY(closed);
    if (!facts && facts.error().code == code::WRONG_STATE)
      facts.error().message += "; --files-only leaves the processes out";
    if (!facts) return facts;
    SPACE_TRY(finish_images(images, manifest));
    facts->set_process_bytes(size_of_images(images, ""));
    return facts;
  });
}

result<pb::SnapshotFacts> snapshot_with_saved_processes(const host& here, const std::string& id,
                                                        const std::string& snapshot,
                                                        const std::string& saved_in) {
  return with_draft(here, snapshot, [&](int images) -> result<pb::SnapshotFacts> {
    SPACE_TRY(here.files.processes().share(saved_in, images));
    SPACE_TRY(match_volume_to(here, id, saved_in));
    return here.files.snapshot_volume(id, snapshot);
  });
}

}  // namespace space::launcher
