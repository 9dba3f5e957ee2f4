#pragma once

#include <condition_variable>
#include <thread>

#include "runtime/cluster/lease_watch.hpp"
#include "runtime/cluster/registry.hpp"
#include "runtime/launcher/launcher.hpp"

namespace space::cluster {

/// The cluster as it was last read.
struct view {
  /// These are null if there is none.
  const pb::NodeRecord* named(std::string_view name) const;
  const pb::NodeRecord* owner_of(uint64_t epoch) const;

  /// The one that has held its lease for the longest.
  const pb::NodeRecord* leader() const;

  std::vector<pb::NodeRecord> nodes;
  std::string revision;
};

inline std::string_view state_of(const pb::NodeRecord& node) {
  return node.epoch() == 0 ? "lost" : node.is_draining() ? "draining" : "up";
}

/// Keeps this node's lease on a thread of its own, revokes those of others that have lapsed, and
/// tells the launcher's fence. Any thread may call, and only `join` and `stop` block.
class membership {
 public:
  /// `fence` is null for a control plane.
  membership(registry& rows, store& shared, pb::NodeRecord own, launcher::handle* fence);
  ~membership();
  membership(const membership&) = delete;
  membership& operator=(const membership&) = delete;

  result<> join();

  /// Thaws the sandboxes, so that clean-up can end some. Destruction freezes the rest.
  void stop();

  /// It changes if the lease is revoked, and all that was done under the old one must then end.
  uint64_t epoch() const { return epoch_; }

  /// Says that it has. Until then, the new lease does not count.
  void settle(uint64_t epoch);

  bool holds(uint64_t epoch) const;
  bool holds() const { return holds(epoch_); }

  std::shared_ptr<const view> latest() const;
  void report(pb::NodeLoad load);

  const std::string& name() const { return name_; }
  int64_t started_unix_ms() const { return started_unix_ms_; }
  std::chrono::milliseconds lease() const { return lease_; }
  std::chrono::milliseconds beat_interval() const { return lease_ / 10; }

 private:
  pb::NodeRecord next_beat();
  result<> beat();
  result<> look_around();
  void keep_beating();
  void keep_fence();
  void tell_fence();

  registry& rows_;
  store& shared_;
  launcher::handle* const fence_;
  const std::string name_;
  const int64_t started_unix_ms_;
  const std::chrono::milliseconds lease_;
  lease_watch watch_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint64_t> settled_epoch_ = 0;
  std::atomic<int64_t> ends_ms_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable stopping_;
  bool is_stopping_ = false;
  pb::NodeRecord own_;
  std::shared_ptr<const view> view_ = std::make_shared<view>();
  os::unique_fd renewals_;
  std::thread beats_;
  std::thread fence_keeper_;
};

}  // namespace space::cluster
