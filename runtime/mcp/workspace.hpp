// The sessions and snapshots that one server has made. The model can name no others, which may
// have wider rules or files that are not meant for it.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"
#include "runtime/mcp/long_output.hpp"

namespace space::mcp {

constexpr int64_t max_branches = 32;

/// What a server leaves behind, on purpose or with no chance to clean up, goes this much later.
constexpr std::chrono::milliseconds lease_time = std::chrono::hours(24);

struct workspace_plan {
  pb::CreateSession session;
  std::vector<cli::copy_paths> copies;
  bool keep = false;
};

/// Any thread may call it.
class workspace {
 public:
  explicit workspace(workspace_plan plan) : plan_(std::move(plan)) {}

  /// The id of one of ours. With nothing asked, of the main one, which is made on first use.
  result<std::string> session(client& node, std::string_view asked);
  result<std::string> snapshot(std::string_view asked) const;

  result<pb::Snapshot> take_snapshot(client& node, const pb::TakeSnapshot& request);
  result<pb::Snapshot> roll_back(client& node, const pb::Rollback& request);
  result<pb::SessionList> branch(client& node, const pb::Branch& request);
  result<> remove_branch(client& node, std::string_view asked);

  /// For a short-lived session of another template, with the rules that `session` has now.
  result<pb::CreateSession> plan_beside(client& node, const std::string& session) const;

  /// Whether the main session has just been found gone. The next use then makes another.
  bool notice_loss(client& node);

  void renew_leases();

  /// Removes all but the agent's work, unless all is to be kept. Says each failure, and returns
  /// the exit status.
  int close();

  output_store outputs;
  std::mutex editing;  // Or two edits of one file would undo each other.
  std::atomic<bool> lacks_bash = false;
  std::atomic<bool> may_hold_work = false;

 private:
  bool has_leases() const { return !plan_.keep && plan_.session.ttl_ms() == 0; }
  uint64_t ttl_ms() const { return has_leases() ? lease_time.count() : plan_.session.ttl_ms(); }
  std::string main_session() const;
  std::vector<std::string> sessions() const;
  void announce(const std::string& session) const;
  result<> set_aside(client& node, const std::string& session) const;

  const workspace_plan plan_;
  std::mutex creating_;  // Held while the node works, and taken before the next.
  mutable std::mutex mutex_;
  std::string main_;
  std::set<std::string> branches_;
  std::set<std::string> snapshots_;
  std::set<std::string> undo_snapshots_;  // These go with their sessions.
};

}  // namespace space::mcp
