#pragma once

#include <string>
#include <vector>

#include "messages/launcher.pb.h"
#include "runtime/os/fd.hpp"

namespace space {

struct sandbox_plan {
  std::string id;
  std::string template_digest;
  pb::Limits limits;
  bool durable = true;            // Whether fsync must work in it.
  bool has_files = false;         // Continue from the files of an earlier sandbox with this id.
  std::string machine_id;         // If set, what /etc/machine-id shows.
  bool keeps_disk_limit = false;  // As it was last set for those files.
  bool restores_processes = false;  // That were saved with those files.
  std::string cloned_from;  // The snapshot, if the files are still exactly its.
};

enum class snapshot_mode {
  files,
  files_while_frozen,
  processes,          // The channel to the guest drops meanwhile.
  processes_and_halt,  // They do not run on, unless the sandbox is connected to again.
};

/// A sandbox's id tells its backend.
std::string new_sandbox_id(const std::string& backend);
std::string backend_of(const std::string& sandbox);

struct inventory {
  std::vector<std::string> sandboxes;
  std::vector<std::string> snapshots;
};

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

  /// A failure leaves nothing new behind.
  virtual result<os::unique_fd> start(const sandbox_plan& plan) = 0;

  /// Fails with SANDBOX_LOST if it no longer runs.
  virtual result<os::unique_fd> connect(const std::string& id) = 0;

  virtual result<> set_limits(const std::string& id, const pb::Limits& limits) = 0;

  /// Freezes the workload. The guest goes on answering.
  virtual result<> freeze(const std::string& id, bool frozen) = 0;

  /// Ends its processes, and keeps its files.
  virtual result<> stop(const std::string& id) = 0;

  /// Leaves nothing of it, whatever there was.
  virtual result<> destroy(const std::string& id) = 0;

  /// What would be lost if it stopped.
  virtual result<pb::Activity> find_activity(const std::string& id) = 0;

  /// Whether its files changed after a snapshot's generation, or at all for generation 0.
  virtual result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) = 0;

  /// Of its files, running or not. Whole and durable when this returns.
  virtual result<pb::SnapshotFacts> snapshot(const std::string& id, const std::string& snapshot,
                                             snapshot_mode mode) = 0;
  virtual bool can_save_processes() const { return false; }

  /// Writes the snapshot's portable form to `output`.
  virtual result<> read(const std::string& snapshot, pb::ReadFiles request, int output) = 0;

  /// Lets go of what it has made of a template that is about to be deleted.
  virtual void forget_template(const std::string& /*digest*/) {}

  // These do not block. An empty `id` means all sandboxes together.
  virtual pb::Usage measure(const std::string& id) const = 0;
  virtual uint64_t cpu_time_us(const std::string& id) const = 0;
  virtual uint64_t oom_kills(const std::string& id) const = 0;
  virtual uint64_t peak_memory(const std::string& id) const = 0;

  /// For a Dial whose socket could not come along with it.
  virtual os::unique_fd fetch_socket(const std::string& /*id*/, uint64_t /*cookie*/) { return {}; }

  /// Why the channel to its guest has ended, if that is known.
  virtual std::string why_lost(const std::string& /*id*/) const { return ""; }

  /// For `doctor`.
  virtual std::string describe() const = 0;
};

/// The backend that keeps the volumes and snapshots, also those of machines.
class pooled_backend : public backend {
 public:
  /// All of which anything is left. Call this before the first `start`.
  virtual result<inventory> list() = 0;

  /// Makes the sandboxes that exist survive a power cut, though not yet what they have written.
  virtual result<> commit() = 0;

  /// Gives the new sandbox `id` a snapshot's files, to `start` with.
  virtual result<> clone(const std::string& snapshot, const std::string& id) = 0;

  /// Quicker than those two, for a sandbox that is running and has never been used. After a
  /// failure, destroy it.
  virtual result<> refit(const std::string& snapshot, const sandbox_plan& plan) = 0;

  virtual result<> delete_snapshot(const std::string& snapshot) = 0;
};

}  // namespace space
