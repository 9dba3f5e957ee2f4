#pragma once

#include <string>
#include <vector>

#include "messages/ids.hpp"
#include "messages/launcher.pb.h"
#include "runtime/os/fd.hpp"

namespace space {

struct sandbox_plan {
  std::string id;
  std::string template_digest;
  pb::Limits limits;
  bool durable = true;            // Whether fsync must work in it.
  bool has_files = false;         // Continue from the files of an earlier sandbox with this id,
  std::string cloned_from;        // which are first made from this snapshot, if one is named.
  std::string processes_from;     // A snapshot of exactly those files, whose processes run on.
  std::string machine_id;         // If set, what /etc/machine-id shows.
  bool keeps_disk_limit = false;  // As it was last set for those files.
};

enum class snapshot_mode : uint8_t {
  files,
  files_while_frozen,
  processes,           // Hang up on the guest first.
  processes_and_halt,  // They need not run on, unless the sandbox is connected to again.
};

inline bool saves_processes(snapshot_mode mode) { return mode >= snapshot_mode::processes; }

struct snapshot_plan {
  std::string snapshot;
  snapshot_mode mode = snapshot_mode::files;
  std::string processes_of;  // For a sandbox that does not run: the snapshot that has them.
};

struct inventory {
  std::vector<std::string> sandboxes;
  std::vector<std::string> snapshots;
  std::vector<std::string> templates;  // By their stored names.
};

inline void add_usage(const pb::Usage& more, pb::Usage& sum) {
  sum.set_memory_bytes(sum.memory_bytes() + more.memory_bytes());
  sum.set_cpu_us(sum.cpu_us() + more.cpu_us());
  sum.set_processes(sum.processes() + more.processes());
}

/// What `start` says, with SANDBOX_LOST, if they are.
constexpr const char* files_are_gone = "its files are gone";

/// One way to isolate sandboxes. Each runs the same guest, so commands and files are no concern
/// of a backend: it only hands out a socket to that guest.
///
/// A sandbox outlives the process that started it. Any thread may call, and calls block unless
/// they say otherwise.
class backend {
 public:
  backend() = default;
  virtual ~backend() = default;
  backend(const backend&) = delete;
  backend& operator=(const backend&) = delete;

  /// All of which anything is left. Call this before the first `start`.
  virtual result<inventory> list() = 0;

  /// A failure leaves no process, and nothing at all of a sandbox that had no files.
  virtual result<os::unique_fd> start(const sandbox_plan& plan) = 0;

  /// Quicker than `start` with `cloned_from`, on a native sandbox that is running and has never
  /// been used. Without `cloned_from` it takes only the machine id. After a failure, destroy it.
  virtual result<> refit(const sandbox_plan& /*plan*/) {
    return fail(code::UNSUPPORTED, "this sandbox cannot change its files");
  }

  /// Fails with SANDBOX_LOST if it no longer runs.
  virtual result<os::unique_fd> connect(const std::string& id) = 0;

  /// Why the channel to its guest has ended, if that is known.
  virtual std::string why_lost(const std::string& /*id*/) { return ""; }

  virtual result<> set_limits(const std::string& id, const pb::Limits& limits) = 0;
  virtual result<> freeze(const std::string& id, bool frozen) = 0;

  /// Roughly, in percent of the weight that it started with. The native backend does this for
  /// microVMs too.
  virtual result<> set_cpu_weight(const std::string& /*id*/, uint32_t /*percent*/) { return {}; }

  /// Ends its processes, and keeps its files.
  virtual result<> stop(const std::string& id) = 0;

  /// Leaves nothing of it, whatever there was.
  virtual result<> destroy(const std::string& id) = 0;

  /// Makes the sandboxes that exist survive a power cut, though not yet what they have written.
  virtual result<> commit() { return {}; }

  /// What would be lost if it stopped.
  virtual result<pb::Activity> find_activity(const std::string& id) = 0;

  /// Whether its files may have changed after a snapshot's generation, or at all for generation 0.
  virtual result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) = 0;

  /// Of a sandbox that runs or not. Whole and durable when this returns.
  virtual result<pb::SnapshotFacts> snapshot(const std::string& id, const snapshot_plan& plan) = 0;
  virtual result<> delete_snapshot(const std::string& snapshot) = 0;

  /// Writes the snapshot's portable form to the socket `output`.
  virtual result<> read(const std::string& snapshot, pb::ReadFiles request, int output) = 0;

  /// Deletes whatever it has of a template or a draft.
  virtual result<> delete_template(const std::string& digest) = 0;

  /// For `doctor`.
  virtual std::string describe() = 0;

  // ---- These do not block. ----

  /// Why it cannot, if that is known without trying.
  virtual result<> can_save_processes() const = 0;

  /// Whether `freeze` spares the guest.
  virtual bool answers_while_frozen() const { return true; }

  /// The limits to start a sandbox with, so that `set_limits` can give it those that are `wanted`.
  /// Warm sandboxes are kept for each distinct answer.
  virtual pb::Limits limits_to_start(const pb::Limits& wanted, const pb::Limits& usual) const = 0;

  /// An empty `id` means all that it lists.
  virtual pb::Usage measure(const std::string& id) const = 0;
  virtual uint64_t cpu_time_us(const std::string& id) const = 0;
  virtual uint64_t oom_kills(const std::string& id) const = 0;
  virtual uint64_t peak_memory(const std::string& id) const = 0;

  /// For a Dial whose socket could not come along with it.
  virtual os::unique_fd fetch_socket(const std::string& /*id*/, uint64_t /*cookie*/) { return {}; }
};

/// Where a node keeps its templates. Calls block.
class template_store {
 public:
  template_store() = default;
  virtual ~template_store() = default;
  template_store(const template_store&) = delete;
  template_store& operator=(const template_store&) = delete;

  /// Reads the layers from `input` into a draft with a hexadecimal name of the caller's choice.
  /// The result has only the digest and the size.
  virtual result<pb::Template> unpack(const std::string& draft, const pb::UnpackTemplate& request,
                                      int input) = 0;
  virtual result<> publish(const std::string& draft, const std::string& digest) = 0;

  /// Of sessions and snapshots too.
  virtual result<pb::StorageUse> measure_storage() = 0;
};

}  // namespace space
