// Supervision trees as flat lists, which point into them.
#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"
#include "messages/scheduling.pb.h"

namespace space::admin {

struct placed_actor {
  const pb::ActorStatus* status;
  std::string node;
  uint64_t parent = 0;
  std::string branch;  // What is drawn before it,
  std::string indent;  // and before its children's branches.

  /// NODE/ID. Each node numbers its own actors.
  std::string address() const { return concat(node, '/', status->id()); }
};

using actor_list = std::vector<placed_actor>;

/// `top`, and all that it supervises.
actor_list depth_first(placed_actor top);
actor_list depth_first(const pb::Trees& trees);

/// The one actor that "[NODE/]ID" or "[NODE/]NAME" means.
result<placed_actor> find_actor(const pb::Trees& trees, std::string_view typed);

}  // namespace space::admin
