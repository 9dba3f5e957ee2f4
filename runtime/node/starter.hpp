#pragma once

#include <set>

#include "runtime/node/services.hpp"

namespace space {

/// Starts sandboxes, in whichever way is quickest. It makes up each plan's id. Any thread may
/// call, and calls block unless they say otherwise.
class starter {
 public:
  explicit starter(services& host) : host_(host) {}

  /// With the template's startup command running, if it has one.
  result<std::shared_ptr<fresh_sandbox>> from_template(const std::string& backend,
                                                       sandbox_plan plan);

  /// On the snapshot's files, with its processes unless `files_only`. It uses `warm` if given.
  result<std::shared_ptr<fresh_sandbox>> from_snapshot(const std::string& backend,
                                                       const pb::SnapshotRecord& snapshot,
                                                       bool files_only, sandbox_plan plan,
                                                       std::shared_ptr<fresh_sandbox> warm);

  // These three do not block.
  void learn(const pb::Template& info);
  bool has_startup(const std::string& digest) const { return startup_of(digest).has_startup(); }
  bool uses(const std::string& snapshot) const;

  /// Before the template is deleted.
  void forget(const std::string& digest);

 private:
  /// A snapshot of a new sandbox, once it was ready. The store does not know of it, so each spaced
  /// makes its own, with the guest of its time.
  struct base {
    std::string backend;
    std::mutex making;
    std::string snapshot;
  };

  pb::Template startup_of(const std::string& digest) const;
  result<std::shared_ptr<fresh_sandbox>> launch(const std::string& backend, sandbox_plan plan);
  result<std::shared_ptr<fresh_sandbox>> launch_and_ready(const std::string& backend,
                                                          const sandbox_plan& plan);
  result<std::string> base_for(const std::string& backend, const sandbox_plan& plan);
  result<std::shared_ptr<fresh_sandbox>> move_files(const std::string& backend,
                                                    const pb::SnapshotRecord& snapshot,
                                                    sandbox_plan plan);

  services& host_;
  mutable std::mutex mutex_;
  std::map<std::string, pb::Template> with_startup_;
  std::map<std::string, std::map<std::string, std::shared_ptr<base>>> bases_;  // By template.
  std::set<std::string> snapshots_;
};

}  // namespace space
