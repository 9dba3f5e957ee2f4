#pragma once

#include "runtime/backends/model_snapshots.hpp"
#include "runtime/node/services.hpp"

namespace space {

/// Starts sandboxes, in whichever way is quickest. It makes up each plan's id. Any thread may
/// call, and calls block unless they say otherwise.
class starter {
 public:
  explicit starter(services& host);

  /// Just as the plan says.
  result<std::shared_ptr<fresh_sandbox>> launch(const std::string& backend, sandbox_plan plan);

  /// With the template's startup command running, if it has one.
  result<std::shared_ptr<fresh_sandbox>> from_template(const std::string& backend,
                                                       sandbox_plan plan);

  /// On the snapshot's files, with its processes unless `files_only`. It uses `warm` if given.
  result<std::shared_ptr<fresh_sandbox>> from_snapshot(const std::string& backend,
                                                       const pb::SnapshotRecord& snapshot,
                                                       bool files_only, sandbox_plan plan,
                                                       std::shared_ptr<fresh_sandbox> warm);

  /// Has a restored machine run a command, so that the first real one finds its pages mapped.
  result<> rehearse(fresh_sandbox& sandbox);

  // These two do not block.
  void learn(const pb::Template& info);
  bool has_startup(const std::string& digest) const { return startup_of(digest).has_startup(); }

  /// Before the template is deleted.
  void forget(const std::string& digest) { bases_.forget(digest); }

 private:
  pb::Template startup_of(const std::string& digest) const;
  result<std::shared_ptr<fresh_sandbox>> launch_and_ready(const std::string& backend,
                                                          const sandbox_plan& plan);
  result<> make_base(const std::string& backend, const sandbox_plan& plan,
                     const std::string& snapshot);
  result<std::shared_ptr<fresh_sandbox>> move_files(const std::string& backend,
                                                    const pb::SnapshotRecord& snapshot,
                                                    sandbox_plan plan);

  services& host_;
  mutable std::mutex mutex_;
  std::map<std::string, pb::Template> with_startup_;
  model_snapshots bases_;  // Of new sandboxes, once they were ready.
};

}  // namespace space
