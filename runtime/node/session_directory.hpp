#pragma once

#include <array>
#include <map>
#include <tuple>

#include "messages/cluster.pb.h"
#include "messages/result.hpp"

namespace space {

/// A node's sessions, by id and by each tenant's names for them.
class session_directory {
 public:
  /// Refuses a name that is taken. A session that is still `starting` holds its name and its
  /// template, but is neither found nor listed.
  result<> add(const pb::SessionRecord& record, bool starting);

  /// Also ends `starting`.
  void update(const pb::SessionRecord& record);
  pb::SessionRecord remove(const std::string& id);

  /// Another tenant's session is not found.
  result<std::string> find(const std::string& tenant, std::string_view id_or_name) const;
  pb::SessionList list(const std::string& tenant, const pb::ListSessions& filter) const;

  bool contains(const std::string& id) const { return entries_.contains(id); }
  const pb::SessionRecord& at(const std::string& id) const { return entries_.at(id).record; }
  bool is_starting(const std::string& id) const { return contains(id) && entries_.at(id).starting; }
  const std::map<std::string, size_t>& count_by_tenant() const { return by_tenant_; }
  /// Of those that are not suspended.
  std::map<std::string, std::vector<std::string>> sandboxes_by_tenant() const;
  size_t size() const { return entries_.size(); }
  size_t count(pb::State state) const { return by_state_.at(state); }
  size_t count(const std::string& tenant) const;

  /// A template by its digest, or a snapshot that a session began from, was rolled back to or
  /// will wake from.
  bool needs(const std::string& digest_or_snapshot) const {
    return needed_.contains(digest_or_snapshot);
  }

 private:
  struct entry {
    pb::SessionRecord record;
    bool starting;
  };

  void count(const pb::SessionRecord& record, int change);
  void enlist(const pb::SessionRecord& record);

  std::map<std::string, entry> entries_;
  std::map<std::pair<std::string, std::string>, std::string> ids_by_name_;
  /// By tenant, time of creation and id. Without their defaults, which can be large.
  std::map<std::tuple<std::string, int64_t, std::string>, pb::Session> listed_;
  std::map<std::string, int> needed_;
  std::map<std::string, size_t> by_tenant_;
  std::array<size_t, pb::State_ARRAYSIZE> by_state_{};
};

}  // namespace space
