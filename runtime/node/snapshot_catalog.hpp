#pragma once

#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "messages/cluster.pb.h"
#include "messages/result.hpp"

namespace space {

/// A node's snapshots, and how they descend from each other.
class snapshot_catalog {
 public:
  void add(const pb::SnapshotRecord& record);
  void hide(const std::string& id);

  /// Its children pass to its parent. Returns them as they now are.
  std::vector<pb::SnapshotRecord> erase(const std::string& id);

  /// Null if there is none. Hidden ones are found too.
  const pb::SnapshotRecord* get(const std::string& id) const;

  /// As a tenant names it. Another tenant's is not found.
  result<const pb::SnapshotRecord*> find(const std::string& tenant, std::string_view typed) const;

  /// Oldest first.
  std::vector<const pb::SnapshotRecord*> of_session(const std::string& session) const;

  /// Likewise, but for the user's own, which can be any number.
  std::vector<const pb::SnapshotRecord*> automatic_of(const std::string& session) const;

  /// The snapshot that a session's files continue from, or null.
  const pb::SnapshotRecord* head_of(const pb::SessionRecord& session) const;

  /// Nearest first, and only so many.
  std::vector<std::string> ancestors_of(const pb::SnapshotRecord& record) const;

  /// The one that a request with that token took, or null.
  const pb::SnapshotRecord* taken_with(const std::string& session, const std::string& token) const;

  /// When the two last were the same, or zero if they have no ancestor in common.
  uint64_t common_generation(const std::string& first, const std::string& second) const;

  pb::SnapshotList list(const std::string& tenant) const;

  /// A session's own snapshots, `head`, and their ancestors.
  pb::SnapshotList history(const std::string& tenant, const std::string& session,
                           const pb::SnapshotRecord* head) const;

  /// As a tenant sees it: its nearest ancestor that is not hidden, or nothing.
  std::string shown_parent(const pb::SnapshotRecord& record) const;

  bool uses_template(const std::string& digest) const { return by_template_.contains(digest); }
  size_t count(pb::Snapshot::Kind kind) const { return by_kind_.at(kind); }

  /// All of a tenant's, hidden ones included.
  struct totals {
    size_t snapshots = 0;
    size_t kept = 0;  // Those that it took on purpose and has not removed.
    uint64_t process_bytes = 0;
    uint64_t settings_bytes = 0;
  };
  totals totals_of(const std::string& tenant) const;

 private:
  struct entry {
    pb::SnapshotRecord record;
    pb::Snapshot brief;  // Without its settings, which can be large.
  };
  struct is_older {
    bool operator()(const entry* one, const entry* other) const;
  };
  using timeline = std::set<const entry*, is_older>;
  using timelines = std::map<std::string, timeline>;
  using ids = std::set<std::string>;
  using index = std::map<std::string, ids>;

  const entry* entry_of(const std::string& id) const;
  void tally(const pb::SnapshotRecord& record, int change);
  const pb::SnapshotRecord* nearest_shown(const pb::SnapshotRecord* record) const;
  void show_in(pb::SnapshotList& listed, const std::string& tenant, const entry& each) const;

  std::unordered_map<std::string, entry> entries_;
  std::map<std::string, totals> totals_;
  timelines by_tenant_;
  timelines by_session_;
  timelines automatic_by_session_;
  index by_parent_;
  index by_token_;
  index by_template_;
  std::map<std::string, std::set<std::pair<uint64_t, std::string>>> by_sandbox_;  // By generation.
  std::array<size_t, pb::Snapshot::Kind_ARRAYSIZE> by_kind_{};
};

}  // namespace space
