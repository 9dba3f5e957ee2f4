#include "runtime/node/session_rules.hpp"

#include <algorithm>
#include <filesystem>

#include "messages/ids.hpp"
#include "runtime/os/text.hpp"
#include "runtime/templates/sha256.hpp"

namespace space {
namespace {

constexpr size_t max_name_bytes = 128;
constexpr int max_labels = 64;
constexpr size_t max_label_bytes = 1024;
constexpr size_t max_path_bytes = 4095;
constexpr size_t max_defaults_bytes = mebibyte;
constexpr size_t max_command_bytes = 2 * mebibyte;
constexpr uint32_t least_millicpus = 10;

result<> check_text(std::string_view what, const std::string& text, size_t most) {
  if (text.size() > most) return fail(code::LIMIT, what, " is longer than ", most, " bytes");
  if (text.find('\0') != std::string::npos)
    return fail(code::INVALID, what, " has a NUL byte in it");
  return {};
}

result<> copy_labels(const pb::CreateSession& request, pb::Session& session) {
  if (request.labels_size() > max_labels)
    return fail(code::LIMIT, "more than ", max_labels, " labels");
  for (const pb::Label& label : request.labels()) {
    if (label.key().empty()) return fail(code::INVALID, "a label needs a key");
    SPACE_TRY(check_text("a label", label.key() + label.value(), max_label_bytes));
    auto& labels = *session.mutable_labels();
    const auto same = std::find_if(labels.begin(), labels.end(),
                                   [&](const pb::Label& had) { return had.key() == label.key(); });
    *(same == labels.end() ? labels.Add() : &*same) = label;
  }
  return {};
}

result<pb::Limits> limits_for(const pb::Limits& asked, const config& node) {
  pb::Limits limits = node.default_limits();
  limits.MergeFrom(asked);
  if (limits.memory_bytes() < least_memory) {
    return fail(code::INVALID, "the memory limit must be at least ", format_size(least_memory));
  }
  if (limits.memory_bytes() > node.memory_ceiling) {
    return fail(code::LIMIT, format_size(limits.memory_bytes()),
                " of memory is above this node's ceiling of ", format_size(node.memory_ceiling),
                " (limits.memory in its config)");
  }
  if (limits.disk_bytes() < least_disk) {
    return fail(code::INVALID, "the disk limit must be at least ", format_size(least_disk));
  }
  if (limits.processes() > most_processes) {
    return fail(code::LIMIT, "the limit of processes can be at most ", most_processes);
  }
  if (limits.millicpus() != 0 && limits.millicpus() < least_millicpus) {
    return fail(code::INVALID, "the CPU limit must be at least 0.01");
  }
  return limits;
}

pb::Defaults layered(const pb::Defaults& of_template, const pb::Defaults& asked) {
  pb::Defaults merged = of_template;
  merged.MergeFrom(asked);
  if (!asked.workdir().empty()) {
    merged.set_workdir(std::filesystem::path("/") / of_template.workdir() / asked.workdir());
  }
  return merged;
}

}  // namespace

std::string canonical_name(std::string_view typed) { return lower_case(trim(typed)); }

result<> check_name(std::string_view what, const std::string& name, std::string_view punctuation) {
  const std::string alphanumeric = "abcdefghijklmnopqrstuvwxyz0123456789";
  if (name.empty() || name.size() > max_name_bytes ||
      alphanumeric.find(name[0]) == std::string::npos ||
      name.find_first_not_of(concat(alphanumeric, punctuation)) != std::string::npos) {
    return fail(code::INVALID, "the ", what, " name ", in_quotes(name), " must be 1 to ",
                max_name_bytes, " letters, digits or any of ", punctuation,
                " and start with a letter or digit");
  }
  return {};
}

result<> check_template_name(const std::string& canonical) {
  if (canonical.starts_with("sha256:")) {
    return fail(code::INVALID, "a template's name cannot look like a digest");
  }
  return check_name("template", canonical, "._-:/");
}

result<> check_defaults(const pb::Defaults& defaults) {
  if (defaults.ByteSizeLong() > max_defaults_bytes) {
    return fail(code::LIMIT, "the environment is larger than ", format_size(max_defaults_bytes));
  }
  for (const std::string& entry : defaults.env()) {
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return fail(code::INVALID, "the variable ", in_quotes(entry), " is not NAME=VALUE");
    }
    SPACE_TRY(check_text("the variable " + in_quotes(entry.substr(0, equals)), entry,
                         max_defaults_bytes));
  }
  SPACE_TRY(check_text("the working directory", defaults.workdir(), max_path_bytes));
  return check_text("the user", defaults.user(), max_name_bytes);
}

result<> check_startup(const pb::ImportTemplate& request) {
  constexpr size_t max_script_bytes = 64 << 10;
  if (request.has_startup() && request.startup().command().empty())
    return fail(code::INVALID, "the start command is empty");
  SPACE_TRY(check_text("the start command", request.startup().command(), max_script_bytes));
  return check_text("the readiness check", request.startup().ready(), max_script_bytes);
}

result<> check_branch_count(uint32_t count) {
  constexpr uint32_t max_branches = 1000;
  if (count <= max_branches) return {};
  return fail(code::LIMIT, "at most ", max_branches, " branches at once");
}

result<> check_command(const pb::Exec& request) {
  if (request.argv().empty() && !request.has_transfer())
    return fail(code::INVALID, "no command given");
  if (request.ByteSizeLong() > max_command_bytes) {
    return fail(code::LIMIT, "the command is larger than ", format_size(max_command_bytes));
  }
  for (const auto* words : {&request.argv(), &request.transfer().arguments()}) {
    for (const std::string& word : *words)
      SPACE_TRY(check_text("an argument", word, max_command_bytes));
  }
  if (request.timeout_ms() > longest_ms) return fail(code::INVALID, "the timeout is too long");
  if (request.token().size() > max_name_bytes) return fail(code::INVALID, "the token is too long");
  if (request.tag().size() > max_tag_bytes)
    return fail(code::LIMIT, "the tag is longer than ", max_tag_bytes, " bytes");
  return check_defaults(request.settings());
}

result<pb::Session> plan_session(const pb::CreateSession& request, const pb::Template& base,
                                 const config& node) {
  pb::Session session;
  if (!request.name().empty()) {
    const std::string name = canonical_name(request.name());
    SPACE_TRY(check_name("session", name, "._-"));
    if (name.size() == session_id_digits && is_hex(name)) {
      return fail(code::INVALID, "the name ", in_quotes(name),
                  " could be taken for a session's id");
    }
    if (name.starts_with(snapshot_prefix)) {
      return fail(code::INVALID, "the name ", in_quotes(name),
                  " could be taken for a snapshot's id");
    }
    session.set_name(std::string(trim(request.name())));
  }
  if (!pb::Lifetime_IsValid(request.lifetime())) return fail(code::INVALID, "an unknown lifetime");
  if (request.ttl_ms() > longest_ms) return fail(code::INVALID, "the ttl is too long");
  SPACE_TRY(check_defaults(request.defaults()));
  SPACE_TRY(copy_labels(request, session));
  session.set_template_name(base.name());
  session.set_template_digest(base.digest());
  session.set_node(node.node_name);
  *session.mutable_limits() = SPACE_TRY(limits_for(request.limits(), node));
  session.set_auto_memory(request.limits().memory_bytes() == 0);
  *session.mutable_defaults() = layered(base.defaults(), request.defaults());
  session.set_lifetime(request.lifetime());
  session.set_suspends_at_expiry(request.suspends_at_expiry());
  return session;
}

void fit_disk_to_backend(pb::Session& session, const pb::Limits& asked, const config& node,
                         const std::string& tenant) {
  const auto own = node.tenants.find(tenant);
  const bool is_set = asked.disk_bytes() > 0 || (own != node.tenants.end() && own->second.disk > 0);
  if (session.backend() == "docker" && !is_set) session.mutable_limits()->clear_disk_bytes();
}

pb::Session plan_branch(const pb::Snapshot& source) {
  const pb::Session& parent = source.settings();
  pb::Session session;
  session.set_template_name(parent.template_name());
  session.set_template_digest(parent.template_digest());
  session.set_node(parent.node());
  *session.mutable_labels() = parent.labels();
  *session.mutable_limits() = parent.limits();
  session.set_auto_memory(parent.auto_memory());
  *session.mutable_defaults() = parent.defaults();
  *session.mutable_network() = parent.network();
  session.set_suspends_at_expiry(parent.suspends_at_expiry());
  session.set_start_snapshot(source.id());
  session.set_is_branch(true);
  return session;
}

std::string session_id_for(const std::string& tenant, const std::string& token, uint32_t index) {
  if (token.empty()) return random_hex(session_id_digits);
  sha256 hash;
  hash.add(concat(tenant, ' ', index, ' ', token));
  return stored_name_of(hash.finish().value()).substr(0, session_id_digits);
}

sandbox_plan plan_sandbox(const pb::SessionRecord& record) {
  const pb::Session& session = record.session();
  constexpr size_t machine_id_digits = 32;
  const std::string machine_id =
      concat(session.id(), session.id(), session.id()).substr(0, machine_id_digits);
  return {.id = record.sandbox(),
          .template_digest = session.template_digest(),
          .limits = session.limits(),
          .durable = session.lifetime() != pb::WITH_CLIENT,
          .has_files = true,
          .machine_id = session.is_branch() ? machine_id : ""};
}

bool has_labels(const pb::Session& session, const pb::ListSessions& filter) {
  return std::ranges::all_of(filter.labels(), [&](const pb::Label& wanted) {
    return std::ranges::any_of(session.labels(), [&](const pb::Label& had) {
      return had.key() == wanted.key() && had.value() == wanted.value();
    });
  });
}

}  // namespace space
