#include "runtime/e2b/lifecycle.hpp"

#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/url.hpp"

namespace space::e2b {
namespace {

constexpr uint64_t label_version = 1;

const pb::Label* find_own_label(const pb::Session& session) {
  const auto found = std::ranges::find(session.labels(), own_label, &pb::Label::key);
  return found == session.labels().end() ? nullptr : &*found;
}

secrets::form kept_in_label(const pb::Session& session) {
  const pb::Label* label = find_own_label(session);
  return secrets::decode_form(label == nullptr ? "" : label->value()).value_or(secrets::form());
}

result<> keep_for(node_link& node, const std::string& session, int64_t milliseconds) {
  pb::Request request;
  request.mutable_keep_session()->set_session(session);
  request.mutable_keep_session()->set_ttl_ms(std::max<int64_t>(milliseconds, 1));
  SPACE_TRY(node.call(std::move(request)));
  return {};
}

result<> change_state(node_link& node, const pb::Session& session, pb::State state,
                      bool keeps_memory) {
  pb::Request request;
  pb::ChangeState& change = *request.mutable_change_state();
  change.set_session(session.id());
  change.set_state(state);
  change.set_files_only(!keeps_memory);
  SPACE_TRY(node.call(std::move(request)));
  return {};
}

/// Its timeout has suspended it, or is about to.
bool has_timed_out(const pb::Session& session) {
  if (session.expires_unix_ms() == 0) return session.state() != pb::RUNNING;
  return session.suspends_at_expiry() && session.expires_unix_ms() <= unix_ms_now();
}

}  // namespace

sandbox_options sandbox_options::of(const pb::Session& session) {
  const secrets::form kept = kept_in_label(session);
  const std::string host = secrets::field(kept, "host");
  return {to_number(secrets::field(kept, "resume")).value_or(0), kept.contains("reboot"),
          kept.contains("private"), secrets::is_visible_ascii(host) ? host : ""};
}

pb::Label sandbox_options::label() const {
  secrets::form kept{{"version", concat(label_version)}};
  if (resumes_for_seconds > 0) kept["resume"] = concat(resumes_for_seconds);
  if (forgets_memory) kept["reboot"] = "1";
  if (has_private_ports) kept["private"] = "1";
  if (!masked_host.empty()) kept["host"] = masked_host;
  pb::Label made;
  made.set_key(std::string(own_label));
  made.set_value(secrets::encode_form(kept));
  return made;
}

bool is_sandbox(const pb::Session& session) { return find_own_label(session) != nullptr; }

bool is_paused(const pb::Session& session) {
  const bool is_kept =
      session.expires_unix_ms() > unix_ms_now() + static_cast<int64_t>(longest_ms / 2);
  return session.state() == pb::PAUSED || (session.state() == pb::SUSPENDED && is_kept) ||
         has_timed_out(session);
}

result<pb::Session> inspect(node_link& node, const std::string& session) {
  pb::Request request;
  request.mutable_inspect_session()->set_session(session);
  request.mutable_inspect_session()->set_without_usage(true);
  pb::Session found = SPACE_TRY(node.call(std::move(request))).session();
  // An option that we do not know may be one that keeps strangers out.
  if (to_number(secrets::field(kept_in_label(found), "version")).value_or(0) > label_version)
    return fail(code::UNSUPPORTED, "the sandbox was made by a newer version of SPACE");
  return found;
}

result<> set_timeout(node_link& node, const std::string& session, uint64_t seconds) {
  return keep_for(node, session, static_cast<int64_t>(seconds * 1000));
}

// The timeout goes first, so that a crash in between cannot let a paused sandbox expire.
result<> pause(node_link& node, const pb::Session& session, bool keeps_memory) {
  SPACE_TRY(keep_for(node, session.id(), longest_ms));
  result<> paused = change_state(node, session, pb::SUSPENDED, keeps_memory);
  // Processes that cannot be saved are frozen.
  if (!paused && keeps_memory) paused = change_state(node, session, pb::PAUSED, true);
  if (!paused && session.expires_unix_ms() != 0) {
    constexpr int64_t least_grace_ms = 60'000;
    SPACE_TRY(keep_for(node, session.id(),
                       std::max(session.expires_unix_ms() - unix_ms_now(), least_grace_ms)));
  }
  return paused;
}

result<> resume(node_link& node, const pb::Session& session, bool keeps_memory, uint64_t seconds) {
  if (has_timed_out(session) && sandbox_options::of(session).forgets_memory) keeps_memory = false;
  // A timeout that has only just passed must not strike between the steps below.
  if (session.state() == pb::RUNNING) SPACE_TRY(keep_for(node, session.id(), longest_ms));
  if (!keeps_memory) SPACE_TRY(change_state(node, session, pb::SUSPENDED, false));
  SPACE_TRY(change_state(node, session, pb::RUNNING, keeps_memory));
  return set_timeout(node, session.id(), seconds);
}

}  // namespace space::e2b
