#include <btrfsutil.h>
#include <unistd.h>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/disk_image.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::bench {
namespace {

/// A subvolume in an image that is made, mounted and given quotas as the pool is.
class bare_btrfs {
 public:
  static result<bare_btrfs> create(const std::string& path) {
    SPACE_TRY(os::make_folder(AT_FDCWD, path));
    const os::unique_fd folder = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
    bare_btrfs made;
    made.image_ = SPACE_TRY(storage::disk_image::open(folder.get(), "image", gibibyte));
    SPACE_TRY(storage::enable_quotas(made.image_.root()));
    made.volume_ = SPACE_TRY(storage::create_subvolume(made.image_.root(), "volume"));
    return made;
  }

  /// The image is attached nowhere, so other processes reach it through our descriptor.
  std::string path(std::string_view name) const {
    return concat("/proc/", ::getpid(), "/fd/", volume_.get(), '/', name);
  }

  /// The kernel writes the data and commits before it returns, so this survives a power cut.
  result<> snapshot() {
    if (::btrfs_util_create_snapshot_fd2(volume_.get(), image_.root(), concat(++taken_).c_str(),
                                         BTRFS_UTIL_CREATE_SNAPSHOT_READ_ONLY, nullptr,
                                         nullptr) == BTRFS_UTIL_OK) {
      return {};
    }
    return os::fail_errno("take a bare snapshot");
  }

 private:
  storage::disk_image image_;
  os::unique_fd volume_;
  int taken_ = 0;
};

}  // namespace

result<> pause_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  pb::Exec sleeper;  // So that there is something to freeze, as in Docker's container.
  sleeper.add_argv("/bin/sleep");
  sleeper.add_argv("infinity");
  if (SPACE_TRY(node.start(id, sleeper)).has_exit()) return fail(code::INTERNAL, "sleep has ended");

  race contest(bed, after_preparing("SPACE", nothing, [&]() -> result<> {
                 SPACE_TRY(change_state(node, id, pb::PAUSED));
                 return change_state(node, id, pb::RUNNING);
               }));
  const program bare = SPACE_TRY(bed.peer("spawn"));
  if (!bare.empty()) {
    contest.add(after_preparing("spawn", nothing, [&] { return run(bare); }), at_most(2));
  }
  const program docker = SPACE_TRY(bed.peer("docker"));
  const step pause_container = [&]() -> result<> {
    SPACE_TRY(run(docker + program{"pause", "bench"}));
    return run(docker + program{"unpause", "bench"});
  };
  if (!docker.empty()) contest.add(after_preparing("docker-pause", nothing, pause_container), {});
  SPACE_TRY(contest.run("pause + resume", brief_turns(bed)));
  return node.remove(id);
}

result<> snapshot_row(testbed& bed) {
  const test_node& host = *SPACE_TRY(bed.node());
  client node = SPACE_TRY(host.connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  bare_btrfs bare = SPACE_TRY(bare_btrfs::create(bed.path("bare-btrfs")));

  race contest(bed, snapshot_after_writing(node, id));
  contest.add(after_preparing(
                  "btrfs", [&] { return run(write_random(bare.path("change"), mebibyte)); },
                  [&] { return bare.snapshot(); }),
              at_most(1.5));
  SPACE_TRY(contest.run("snapshot after writing 1 MiB", brief_turns(bed)));
  return host.remove_everything();
}

}  // namespace space::bench
