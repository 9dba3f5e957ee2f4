// Which node a session goes to. Pure.
#pragma once

#include <span>

#include "messages/result.hpp"
#include "messages/scheduling.pb.h"

namespace space::cluster {

/// What stands for a template in a node's load.
uint64_t mark_of(std::string_view digest);

/// A node that may be given sessions, in a form that is quick to compare.
struct candidate {
  explicit candidate(const pb::NodeRecord& node);

  std::string name;
  uint32_t backends = 0;   // A bit for each of `backend_names`.
  uint32_t isolation = 0;  // Of what `auto` gives.
  uint32_t cores = 1;
  uint32_t sessions = 0;  // With those that are on their way to it.
  uint32_t max_sessions = 0;
  double memory_in_use = 0;  // As a share.
  bool is_short_of_memory = false;
  std::vector<uint64_t> templates;
  std::vector<uint64_t> warm;
};

/// Of those that have the backend and the room, the one with the least load, where having the
/// snapshot, the template or a warm sandbox counts in a node's favour. Returns its index.
result<size_t> place(std::span<const candidate> nodes, const pb::Place& wish);

}  // namespace space::cluster
