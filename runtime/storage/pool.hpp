#pragma once

#include <optional>
#include <vector>

#include "runtime/storage/disk_image.hpp"
#include "runtime/storage/process_store.hpp"

namespace space::storage {

/// All the files of sandboxes. Needs root, and every call blocks.
///
///     format                     the layout's version
///     volumes/ID/{upper,work}    a subvolume for each session: the writable half of its overlay
///     volumes/ID/{disk,…}        the same for a machine: see launcher/machine_disks.hpp
///     disks/DIGEST               a template as a disk for machines
///     snapshots/ID               read-only snapshots of volumes
///     processes/ID               what else they hold: see process_store.hpp
///     spares/NUMBER              empty subvolumes
///     trash/RANDOM/volume        a volume that is being deleted
///     templates/DIGEST           a read-only subvolume for each template
///
/// templates/ is a second filesystem. Subvolumes of one btrfs reuse inode numbers, and an overlay
/// of them would give two different files the same st_dev and st_ino.
class pool {
 public:
  /// Refuses a newer layout, and a state folder that has lost its pool or its store.
  static result<pool> open(int state_folder, uint64_t headroom);

  /// The pool within a machine.
  static result<pool> on_mounts(os::unique_fd sessions, os::unique_fd templates);

  /// Mounts it at `path` beneath `root`.
  result<> attach(int root, const std::string& path) const;

  int volumes() const { return volumes_.get(); }
  int snapshots() const { return snapshots_.get(); }
  int templates() const { return templates_.root(); }
  const process_store& processes() const { return processes_; }

  /// Deleting a subvolume costs a commit, which is more than all the rest of a short run. So a
  /// volume with little in it is emptied and set aside under a small number, and the next volume
  /// with that number takes its place.
  result<> create_volume(const std::string& id, const std::string& template_digest,
                         uint32_t spare_number) const;
  result<> delete_volume(const std::string& id, std::optional<uint32_t> spare_number) const;

  result<> delete_template(const std::string& digest) const;

  result<> limit_volume(const std::string& id, uint64_t bytes, bool unless_limited) const;

  /// These two are durable when they return.
  result<pb::SnapshotFacts> snapshot_volume(const std::string& id,
                                            const std::string& snapshot) const;
  result<> clone_snapshot(const std::string& snapshot, const std::string& id) const;
  result<> delete_snapshot(const std::string& snapshot) const;

  /// A snapshot of what `fill` puts in an empty subvolume.
  result<> make_snapshot(const std::string& snapshot,
                         const std::function<result<>(int subvolume)>& fill) const;

  /// Gives a stopped sandbox the files of `snapshot`. A crash leaves it the old ones or the new.
  result<> revert_volume(const std::string& id, const std::string& snapshot) const;

  /// Whether it was last mounted with `fsync` turned off.
  bool is_volatile(const std::string& id) const;

  /// Readies the volume of a stopped sandbox for a new one.
  result<> reopen_volume(const std::string& id) const;

  /// For a sandbox's overlay, given where the pool is mounted. Part of the stored format.
  static std::vector<std::string> overlay_options(const std::string& mounted_at,
                                                  const std::string& id,
                                                  const std::string& template_digest, bool durable);

  /// The same files, to be read from a snapshot.
  static std::vector<std::string> snapshot_overlay_options(const std::string& mounted_at,
                                                           const std::string& snapshot,
                                                           const std::string& template_digest);

  /// With `may_shrink`, which is slower, it also keeps up the quotas.
  result<> keep_headroom(bool may_shrink) const;
  result<pb::StorageUse> use() const;

 private:
  static result<pool> on(disk_image sessions, disk_image templates);

  disk_image sessions_;
  disk_image templates_;
  os::unique_fd volumes_;
  os::unique_fd spares_;
  os::unique_fd snapshots_;
  process_store processes_;
};

}  // namespace space::storage
