// What a client may ask for. Pure functions.
#pragma once

#include "runtime/backends/backend.hpp"
#include "runtime/node/config.hpp"

namespace space {

constexpr uint64_t least_memory = 4 * mebibyte;
constexpr uint64_t least_disk = mebibyte;
constexpr uint32_t most_processes = 1'000'000;
constexpr size_t session_id_digits = 12;
constexpr size_t max_tag_bytes = 1024;
constexpr uint64_t longest_ms = uint64_t{36'500} * 86'400'000;

/// Checks the request, and fills in all of a session but its id, its times and its backend.
result<pb::Session> plan_session(const pb::CreateSession& request, const pb::Template& base,
                                 const config& node);

/// Few engines can limit a container's disk, so there it has a limit only if one was set for it.
void fit_disk_to_backend(pb::Session& session, const pb::Limits& asked, const config& node,
                         const std::string& tenant);

/// The same for a branch. It is nameless, and stays until it is removed.
pb::Session plan_branch(const pb::Snapshot& source);

/// A request with a token always makes the same ids, so that its repetition can be told.
std::string session_id_for(const std::string& tenant, const std::string& token, uint32_t index);

/// For a session that has its files.
sandbox_plan plan_sandbox(const pb::SessionRecord& record);

result<> check_branch_count(uint32_t count);
result<> check_command(const pb::Exec& request);
result<> check_defaults(const pb::Defaults& defaults);
result<> check_startup(const pb::ImportTemplate& request);

/// A name as it is stored and compared: trimmed, and in lower case.
std::string canonical_name(std::string_view typed);

result<> check_name(std::string_view what, const std::string& name, std::string_view punctuation);
result<> check_template_name(const std::string& canonical);

bool has_labels(const pb::Session& session, const pb::ListSessions& filter);

}  // namespace space
