// A sandbox's life in E2B's terms, all of which its session holds.
#pragma once

#include "runtime/e2b/node_link.hpp"

namespace space::e2b {

constexpr uint64_t longest_timeout_seconds = uint64_t{365} * 86'400;
constexpr uint64_t usual_timeout_seconds = 300;

/// Marks the sessions that are sandboxes, and holds their options. Other labels are metadata.
constexpr std::string_view own_label = "space.e2b";

struct sandbox_options {
  static sandbox_options of(const pb::Session& session);
  pb::Label label() const;

  uint64_t resumes_for_seconds = 0;  // Unless zero, a request resumes it.
  bool forgets_memory = false;       // When its timeout pauses it.
  bool has_private_ports = false;
  std::string masked_host;
};

bool is_sandbox(const pb::Session& session);

/// A session that the node has suspended for being idle still has its timeout, and counts as
/// running: the next request wakes it.
bool is_paused(const pb::Session& session);

result<pb::Session> inspect(node_link& node, const std::string& session);
result<> set_timeout(node_link& node, const std::string& session, uint64_t seconds);
result<> pause(node_link& node, const pb::Session& session, bool keeps_memory);
result<> resume(node_link& node, const pb::Session& session, bool keeps_memory, uint64_t seconds);

}  // namespace space::e2b
