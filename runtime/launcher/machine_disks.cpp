#include "runtime/launcher/machine_disks.hpp"

#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
//
#include <linux/fs.h>

#include "runtime/archive/erofs.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/jail.hpp"
#include "runtime/launcher/sandbox_mounts.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

constexpr size_t page_bytes = 4096;

/// Has a jailed tool fill the file at `path`, which it sees as /output.
result<> fill_by_tool(const host& here, const std::string& path, const std::string& script) {
  constexpr std::string_view success =
      "succeeded";  // The launcher reaps no child, and so has no status.
  // mkfs.btrfs insists on a list of mounts.
  os::pipe_ends words = SPACE_TRY(os::make_pipe());
  const jailed_command command{
      {"sh", "-c",
       concat("mkdir -p /proc/self && : >/proc/self/mounts && ", script, " && echo ", success)},
      first_id_of(here.first_id, file_work_range),
      {},
      words.write.get()};
  SPACE_SYS(::chown(path.c_str(), command.user, command.user), "hand over ", path);
  jail_contents contents;
  SPACE_TRY(contents.add(path, "output", true));
  SPACE_TRY(start_in_jail(here, command, std::move(contents)));
  words.write.reset();
  const std::string said = SPACE_TRY(os::read_all(words.read.get(), 16 * mebibyte));
  SPACE_SYS(::chown(path.c_str(), 0, 0), "take back ", path);
  if (trim(said).ends_with(success)) return {};
  return fail(code::INTERNAL, script.substr(0, script.find(' ')),
              " failed: ", in_quotes(trim(said)));
}

result<> write_template_disk(const host& here, const std::string& digest, int image) {
  confined_child writer(
      [&](os::unique_fd mount) -> result<std::string> {
        SPACE_TRY(confine_to(std::move(mount), image, here.confinement));
        const auto root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY));
        SPACE_TRY(archive::write_erofs(root.get(), STDIN_FILENO));
        return "done";
      },
      false);
  SPACE_TRY(writer.start(first_id_of(here.first_id, file_work_range)));
  const auto mount =
      SPACE_TRY(os::clone_mount(AT_FDCWD, concat(staging::pool, "/templates/", digest)));
  SPACE_TRY(os::map_ids(mount.get(), writer.user_namespace()));
  if (SPACE_TRY(writer.finish(mount.get())).empty())
    return fail(code::INTERNAL, "the process that writes it died");
  return {};
}

/// An empty, sparse file in place of what the volume had.
result<os::unique_fd> renew(const host& here, const std::string& id, const char* name,
                            uint64_t bytes) {
  auto file = SPACE_TRY(
      os::open_at(here.files.volumes(), concat(id, '/', name), O_WRONLY | O_CREAT | O_TRUNC, 0600));
  SPACE_SYS(::ftruncate(file.get(), static_cast<off_t>(bytes)), "size the machine's ", name);
  return file;
}

/// It shares its blocks with the snapshot's.
result<> copy(const host& here, const std::string& snapshot, const char* from,
              const std::string& id, const char* to) {
  const auto source =
      SPACE_TRY(os::open_at(here.files.snapshots(), concat(snapshot, '/', from), O_RDONLY));
  const auto target = SPACE_TRY(renew(here, id, to, 0));
  SPACE_SYS(::ioctl(target.get(), FICLONE, source.get()), "copy a snapshot's ", from);
  return {};
}

struct mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
};

std::vector<mapping> mappings_of(std::string_view table, ino_t file) {
  std::vector<mapping> found;
  for (const std::string_view line : split(table, "\n")) {
    const auto fields = split(line, " ");
    if (fields.size() != 6 || fields[5] != concat('/', machine_file::memory) ||
        to_number(fields[4]) != file)
      continue;
    const auto hex = [](std::string_view digits) {
      return std::strtoull(std::string(digits).c_str(), nullptr, 16);
    };
    found.push_back({hex(fields[0]), hex(split(fields[0], "-").at(1)), hex(fields[2])});
  }
  return found;
}

/// See the kernel's Documentation/admin-guide/mm/pagemap.rst.
bool is_private_copy(uint64_t entry) {
  const bool exists = entry >> 62 != 0;  // In memory or in swap.
  return exists && (entry >> 61 & 1) == 0;
}

/// Writes only the pages that differ, so that the rest stay shared with earlier snapshots.
result<> update(int file, off_t place, std::string_view data) {
  std::string old(data.size(), '\0');
  SPACE_SYS(::pread(file, old.data(), old.size(), place), "read the machine's saved memory");
  const auto differs = [&](size_t at) {
    return data.substr(at, page_bytes) != std::string_view(old).substr(at, page_bytes);
  };
  for (size_t first = 0, last = 0; first < data.size(); first = last += page_bytes) {
    while (last < data.size() && differs(last)) last += page_bytes;
    const auto size = static_cast<ssize_t>(last - first);
    if (size > 0 && SPACE_SYS(::pwrite(file, &data[first], size, place + static_cast<off_t>(first)),
                              "save the machine's memory") != size)
      return fail(code::LIMIT, "cannot save all of the machine's memory; is the disk full?");
  }
  return {};
}

}  // namespace

result<std::string> template_disk(const host& here, const std::string& digest) {
  std::string path = concat(staging::pool, "/disks/", digest);
  if (os::exists(AT_FDCWD, path)) return path;
  const auto turn = SPACE_TRY(os::open_at(here.files.templates(), digest, O_RDONLY | O_DIRECTORY));
  SPACE_SYS(::flock(turn.get(), LOCK_EX), "lock the template");
  if (os::exists(AT_FDCWD, path)) return path;
  const std::string draft = path + ".new";
  const auto file = SPACE_TRY(os::open_at(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  const auto filled = write_template_disk(here, digest, file.get());
  if (!filled) ::unlink(draft.c_str());
  if (!filled) return within(filled.error(), "make the template's disk");
  SPACE_SYS(::fsync(file.get()), "flush the template's disk");
  SPACE_SYS(::rename(draft.c_str(), path.c_str()), "name the template's disk");
  return path;
}

result<> prepare_machine_volume(const host& here, const std::string& id,
                                const pb::StartMachine& request) {
  if (request.new_disk_bytes() > 0) {
    SPACE_TRY(storage::create_subvolume(here.files.volumes(), id));
    SPACE_TRY(renew(here, id, machine_file::disk, request.new_disk_bytes()));
    SPACE_TRY(fill_by_tool(
        here, concat(staging::pool, "/volumes/", id, '/', machine_file::disk),
        "mkfs.btrfs --quiet --force --nodiscard --metadata single --sectorsize 4096 /output"));
  }
  if (!os::exists(here.files.volumes(), concat(id, '/', machine_file::disk)))
    return fail(code::SANDBOX_LOST, "its files are gone");
  if (!request.has_boots_as()) return {};

  const std::string& second = request.second_disk();
  SPACE_TRY(second.empty()
                ? renew(here, id, machine_file::second_disk, mebibyte).map([](const auto&) {})
                : copy(here, second, machine_file::disk, id, machine_file::second_disk));
  SPACE_TRY(os::write_all(SPACE_TRY(renew(here, id, machine_file::shape, 0)).get(),
                          request.boots_as().SerializeAsString()));
  if (const std::string& blank = request.shared_memory(); !blank.empty()) {
    SPACE_TRY(copy(here, blank, machine_file::state, id, machine_file::state));
    return copy(here, blank, machine_file::memory, id, machine_file::memory);
  }
  SPACE_TRY(renew(here, id, machine_file::state, 0));
  SPACE_TRY(renew(here, id, machine_file::memory, request.boots_as().memory_bytes()));
  return {};
}

result<> write_back_memory(const host& here, const std::string& id, pid_t vmm) {
  constexpr size_t pages_at_once = 512;
  const auto process = SPACE_TRY(os::open_at(AT_FDCWD, concat("/proc/", vmm), O_PATH));
  const auto page_map = SPACE_TRY(os::open_at(process.get(), "pagemap", O_RDONLY));
  const auto pages = SPACE_TRY(os::open_at(process.get(), "mem", O_RDONLY));
  const auto file =
      SPACE_TRY(os::open_at(here.files.volumes(), concat(id, '/', machine_file::memory), O_RDWR));
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), "inspect the machine's memory");
  const auto mappings = mappings_of(SPACE_TRY(os::read_file(process.get(), "maps")), status.st_ino);
  if (mappings.empty()) return fail(code::INTERNAL, "the VMM has not mapped its memory");
  std::vector<char> data(pages_at_once * page_bytes);
  std::array<uint64_t, pages_at_once> entries{};
  for (const auto& [start, end, offset] : mappings) {
    for (uint64_t at = start;
         at < end && offset + at - start < static_cast<uint64_t>(status.st_size);
         at += data.size()) {
      const auto these =
          std::span(entries).first(std::min<uint64_t>(pages_at_once, (end - at) / page_bytes));
      SPACE_SYS(::pread(page_map.get(), these.data(), these.size_bytes(),
                        static_cast<off_t>(at / page_bytes * sizeof(uint64_t))),
                "read the VMM's page map");
      for (auto last = these.begin(), first = last;
           (first = std::find_if(last, these.end(), is_private_copy)) != these.end();) {
        last = std::find_if_not(first, these.end(), is_private_copy);
        const uint64_t address = at + (first - these.begin()) * page_bytes;
        const auto size = static_cast<ssize_t>((last - first) * page_bytes);
        if (SPACE_SYS(::pread(pages.get(), data.data(), size, static_cast<off_t>(address)),
                      "read the VMM's memory") != size)
          return fail(code::INTERNAL, "cannot read all of the machine's memory");
        SPACE_TRY(update(file.get(), static_cast<off_t>(offset + address - start),
                         {data.data(), static_cast<size_t>(size)}));
      }
    }
  }
  return {};
}

}  // namespace space::launcher
