#include "runtime/launcher/snapshots.hpp"

#include "messages/ids.hpp"
#include "runtime/changes/read.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/process_dump.hpp"
#include "runtime/launcher/sandbox_mounts.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::launcher {
namespace {

result<changed_paths> hints_for(const host& here, const std::string& snapshot,
                                const pb::ReadFiles& request) {
  changed_paths hints;
  if (request.form() == pb::ReadSnapshot::TEMPLATE || request.form() == pb::ReadSnapshot::WHOLE)
    return hints;
  for (const std::string& side : {snapshot, request.since()}) {
    if (side.empty()) continue;
    const auto subvolume =
        SPACE_TRY(os::open_at(here.files.snapshots(), side, O_RDONLY | O_DIRECTORY));
    SPACE_TRY(add_changed_paths(subvolume.get(), request.common_generation(), hints));
  }
  return hints;
}

bool shows_changes(int volume, uint64_t generation) {
  changed_paths changes;
  // The volume is live, so a failure means that it changed under our eyes.
  if (!add_changed_paths(volume, generation, changes)) return true;
  return changes.nodes.size() > 1 ||
         (generation > 0 && changes.nodes[changed_paths::root].is_changed);
}

}  // namespace

result<pb::SnapshotFacts> snapshot_sandbox(const host& here, const std::string& id,
                                           const pb::SnapshotSandbox& request) {
  if (!is_hex(request.snapshot())) return fail(code::INVALID, "a bad snapshot id");
  if (request.with_processes()) return snapshot_with_processes(here, id, request.snapshot());
  if (is_hex(request.processes_of()) && !is_in_machine(id))
    return snapshot_with_saved_processes(here, id, request.snapshot(), request.processes_of());
  if (!request.freeze()) return here.files.snapshot_volume(id, request.snapshot());
  const bool was_frozen = here.cgroups.is_told_to_freeze(id);
  // A snapshot waits for unwritten data. Most of that can go out while the workload still runs.
  constexpr uint64_t quick_to_write = 8 * mebibyte;
  if (here.cgroups.unwritten_bytes(id) > quick_to_write) ::syncfs(here.files.volumes());
  SPACE_TRY(here.cgroups.freeze(id, true));
  auto facts = here.files.snapshot_volume(id, request.snapshot());
  SPACE_TRY(here.cgroups.freeze(id, was_frozen));
  return facts;
}

result<pb::FileSurvey> survey_files(const host& here, const std::string& id, uint64_t generation) {
  const auto volume = SPACE_TRY(os::open_at(here.files.volumes(), id, O_RDONLY | O_DIRECTORY));
  SPACE_TRY(storage::commit(volume.get()));
  bool changed = shows_changes(volume.get(), generation);
  if (!changed) {
    // A write to an existing file reaches btrfs's records only with its data.
    SPACE_SYS(::syncfs(volume.get()), "flush the pool");
    changed = shows_changes(volume.get(), generation);
  }
  const storage::quota_use use = SPACE_TRY(storage::quota_use_of(volume.get()));
  pb::FileSurvey survey;
  survey.set_changed(changed);
  survey.set_disk_bytes(use.bytes);
  survey.set_snapshots_count(use.includes_snapshots);
  return survey;
}

result<> read_files(const host& here, const std::string& snapshot, const pb::ReadFiles& request,
                    int output) {
  if (!is_hex(request.template_digest()) ||
      (!request.since().empty() && !is_hex(request.since()))) {
    return fail(code::INVALID, "a bad snapshot id or template digest");
  }
  const changed_paths hints = SPACE_TRY(hints_for(here, snapshot, request));
  confined_child reader(
      [&](os::unique_fd root) -> result<std::string> {
        SPACE_TRY(confine_to(std::move(root), output, here.confinement));
        SPACE_TRY(write_snapshot(request.form(), request.path(), hints, STDIN_FILENO));
        return "done";
      },
      false);
  const uid_t first_host_id = first_id_of(here.first_id, file_work_range);
  SPACE_TRY(reader.start(first_host_id));
  const auto sides =
      SPACE_TRY(make_comparison(request.form() == pb::ReadSnapshot::TEMPLATE ? "" : snapshot,
                                request, reader.user_namespace(), first_host_id));
  if (SPACE_TRY(reader.finish(sides.get())).empty()) {
    return fail(code::INTERNAL, "the process that reads the snapshot died");
  }
  return {};
}

}  // namespace space::launcher
