#include "runtime/e2b/rest_api.hpp"

#include <thread>

#include "messages/ids.hpp"
#include "runtime/e2b/lifecycle.hpp"
#include "runtime/e2b/new_sandbox.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"
#include "runtime/templates/sha256.hpp"

namespace space::e2b {
namespace {

/// The SDKs switch features on by it.
constexpr const char* envd_version = "0.6.4";
constexpr uint64_t most_forks = 100;
constexpr uint64_t largest_page = 100;

// ---- Replies ----

text_table metadata_of(const pb::Session& session) {
  text_table metadata;
  for (const pb::Label& label : session.labels()) {
    if (label.key() != own_label) metadata[label.key()] = label.value();
  }
  return metadata;
}

const char* state_of(const pb::Session& session) {
  return is_paused(session) ? "paused" : "running";
}

json summary_of(const api_context& at, const pb::Session& session) {
  static const uint32_t cores = std::thread::hardware_concurrency();
  const pb::Limits& limits = session.limits();
  const bool has_end = !is_paused(session) && session.expires_unix_ms() != 0;
  json shown;
  shown["sandboxID"] = at.issuer.sandbox_id(at.key.tenant(), session.id());
  shown["templateID"] = shown["alias"] = session.template_name();
  shown["clientID"] = session.node();
  shown["startedAt"] = format_time(session.created_unix_ms());
  shown["endAt"] = format_time(has_end ? session.expires_unix_ms() : unix_ms_now());
  shown["state"] = state_of(session);
  shown["cpuCount"] = limits.millicpus() == 0 ? cores : (limits.millicpus() + 999) / 1000;
  shown["memoryMB"] = limits.memory_bytes() / mebibyte;
  shown["diskSizeMB"] = limits.disk_bytes() / mebibyte;
  shown["envdVersion"] = envd_version;
  shown["metadata"] = metadata_of(session);
  shown["pausedRetentionSeconds"] = shown["expiresAt"] = nullptr;
  return shown;
}

json details_of(const api_context& at, const pb::Session& session) {
  const sandbox_options options = sandbox_options::of(session);
  json shown = summary_of(at, session);
  const std::string id = shown["sandboxID"];
  shown["domain"] = at.domain;
  shown["envdAccessToken"] = at.issuer.issue(token_kind::access, id, at.key);
  shown["trafficAccessToken"] = at.issuer.issue(token_kind::traffic, id, at.key);
  shown["lifecycle"]["onTimeout"] = session.suspends_at_expiry() ? "pause" : "kill";
  shown["lifecycle"]["autoResume"] = options.resumes_for_seconds > 0;
  shown["network"]["allowPublicTraffic"] = !options.has_private_ports;
  return shown;
}

json details_of(const pb::Snapshot& snapshot) {
  return {{"snapshotID", snapshot.id()}, {"names", json::array()}};
}

/// The items in order of their age. A page's token is the place of the last that was sent.
template <class Item, class Show>
result<> reply_with_page(exchange& http, const secrets::form& query,
                         const std::vector<const Item*>& items, const Show& show) {
  const std::string order = secrets::field(query, "order");
  const std::string after = secrets::field(query, "nextToken");
  const auto limit = query.contains("limit") ? to_number(query.at("limit")) : largest_page;
  if (limit.value_or(0) == 0) return fail(code::INVALID, "limit must be a number above 0");
  if (!order.empty() && order != "asc" && order != "desc")
    return fail(code::INVALID, "order must be asc or desc");
  auto precedes = [&](const std::string& first, const std::string& second) {
    return order == "asc" ? first < second : first > second;
  };
  std::map<std::string, const Item*, decltype(precedes)> left(precedes);
  for (const Item* item : items) {
    const std::string place = concat(item->created_unix_ms(), '-', item->id());
    if (after.empty() || precedes(after, place)) left[place] = item;
  }
  json page = json::array();
  std::string last;
  for (const auto& [place, item] : left) {
    if (page.size() == std::min(*limit, largest_page))
      return http.reply(200, page, concat("X-Next-Token: ", last, "\r\n"));
    page.push_back(show(*item));
    last = place;
  }
  return http.reply(200, page);
}

// ---- All sandboxes ----

/// What the SDKs ask for by default need not exist under that name.
result<std::string> template_for(node_link& node, const std::string& asked) {
  if (asked != "base" && asked != "code-interpreter-v1") return canonical_name(asked);
  pb::Request request;
  request.mutable_list_templates();
  const pb::Reply all = SPACE_TRY(node.call(std::move(request)));
  for (const std::string& name : {asked, std::string("e2b")}) {
    if (std::ranges::count(all.templates().templates(), name, &pb::Template::name) > 0) return name;
  }
  return "default";
}

result<uint64_t> timeout_in(const fields& asked) {
  return asked.number("timeout", longest_timeout_seconds, usual_timeout_seconds);
}

result<std::vector<json>> make_branches(api_context& at, const std::string& source, uint32_t count,
                                        uint64_t timeout) {
  pb::Request request;
  request.mutable_branch()->set_source(source);
  request.mutable_branch()->set_count(count);
  const pb::Reply made = SPACE_TRY(at.node.call(std::move(request)));
  std::vector<json> sandboxes;
  for (pb::Session session : made.sessions().sessions()) {
    SPACE_TRY(set_timeout(at.node, session.id(), timeout));
    session.set_expires_unix_ms(unix_ms_now() + static_cast<int64_t>(timeout * 1000));
    sandboxes.push_back(details_of(at, session));
  }
  return sandboxes;
}

result<> create_from_snapshot(api_context& at, const fields& asked, const std::string& snapshot) {
  for (const char* name : {"metadata", "envVars", "network", "allow_internet_access", "autoPause",
                           "autoResume", "cpuCount", "memoryMB"}) {
    const bool usual_flag = std::string_view(name) == "allow_internet_access";
    if (!asked.has_content(name) || asked.flag(name) == usual_flag) continue;
    return fail(code::UNSUPPORTED, "a sandbox has the settings of its snapshot, so ", name,
                " cannot be given");
  }
  const uint64_t timeout = SPACE_TRY(timeout_in(asked));
  return at.http.reply(201, SPACE_TRY(make_branches(at, snapshot, 1, timeout)).at(0));
}

result<> create_sandbox(api_context& at, const fields& asked) {
  SPACE_TRY(asked.refuse({"mcp", "iam", "volumeMounts", "pausedRetentionSeconds"}));
  const std::string name = SPACE_TRY(asked.text("templateID"));
  if (name.empty()) return fail(code::INVALID, "templateID is required");
  if (name.starts_with(snapshot_prefix)) return create_from_snapshot(at, asked, name);
  const uint64_t timeout = SPACE_TRY(timeout_in(asked));
  pb::Request request;
  pb::CreateSession& create = *request.mutable_create_session();
  create = SPACE_TRY(plan_creation(asked, at.key, timeout));
  create.set_template_name(SPACE_TRY(template_for(at.node, name)));
  create.set_ttl_ms(std::max<uint64_t>(timeout * 1000, 1));
  if (const std::string_view once = at.http.header("Idempotency-Key"); !once.empty()) {
    sha256 hash;  // It may be longer than a token.
    hash.add(once);
    create.set_token(SPACE_TRY(hash.finish()));
  }
  const pb::Reply made = SPACE_TRY(at.node.call(std::move(request)));
  return at.http.reply(201, details_of(at, made.session()));
}

result<> list_sandboxes(api_context& at, bool has_paused) {
  const secrets::form query = SPACE_TRY(at.http.query());
  pb::Request request;
  pb::ListSessions& filter = *request.mutable_list_sessions();
  for (const auto& [name, value] :
       SPACE_TRY(secrets::decode_form(secrets::field(query, "metadata")))) {
    pb::Label& label = *filter.add_labels();  // The SDKs encode these twice over.
    label.set_key(egress::percent_decoded(name));
    label.set_value(egress::percent_decoded(value));
  }
  const std::string state_list = has_paused ? secrets::field(query, "state") : "running";
  const std::vector<std::string_view> states = split(state_list, ",");
  for (const std::string_view state : states) {
    if (state != "running" && state != "paused")
      return fail(code::INVALID, "state must be running or paused");
  }
  const std::string base = SPACE_TRY(template_for(at.node, secrets::field(query, "template")));
  int64_t earliest = 0;
  if (query.contains("startedAfter")) earliest = SPACE_TRY(parse_time(query.at("startedAfter")));

  const pb::Reply all = SPACE_TRY(at.node.call(std::move(request)));
  std::vector<const pb::Session*> chosen;
  for (const pb::Session& each : all.sessions().sessions()) {
    if (is_sandbox(each) && each.created_unix_ms() >= earliest &&
        (base.empty() || each.template_name() == base) &&
        (states.empty() || std::ranges::count(states, state_of(each)) > 0))
      chosen.push_back(&each);
  }
  return reply_with_page(at.http, query, chosen,
                         [&](const pb::Session& each) { return summary_of(at, each); });
}

// ---- One sandbox ----

result<> show_sandbox(api_context& at, const pb::Session& session, const fields& /*asked*/) {
  return at.http.reply(200, details_of(at, session));
}

result<> kill_sandbox(api_context& at, const pb::Session& session, const fields& /*asked*/) {
  pb::Request request;
  request.mutable_remove_session()->set_session(session.id());
  SPACE_TRY(at.node.call(std::move(request)));
  return at.http.reply_with_nothing();
}

result<> change_timeout(api_context& at, const pb::Session& session, const fields& asked) {
  if (!asked.has("timeout")) return fail(code::INVALID, "timeout is required");
  if (is_paused(session))
    return fail(code::WRONG_STATE, "a paused sandbox has no timeout; connect to it first");
  SPACE_TRY(set_timeout(at.node, session.id(), SPACE_TRY(timeout_in(asked))));
  return at.http.reply_with_nothing();
}

result<> pause_sandbox(api_context& at, const pb::Session& session, const fields& asked) {
  if (is_paused(session)) return fail(code::WRONG_STATE, "the sandbox is already paused");
  result<> paused = pause(at.node, session, SPACE_TRY(asked.flag("memory", true)));
  if (paused) return at.http.reply_with_nothing();
  // The SDKs would take its status to mean that it was paused before.
  if (paused.error().code == code::WRONG_STATE) paused.error().code = code::INTERNAL;
  return paused;
}

/// It never shortens the timeout of one that runs.
result<> connect_sandbox(api_context& at, const pb::Session& session, const fields& asked) {
  SPACE_TRY(asked.refuse({"cpuCount", "memoryMB"}));
  const uint64_t timeout = SPACE_TRY(timeout_in(asked));
  const bool was_paused = is_paused(session);
  if (was_paused) {
    SPACE_TRY(resume(at.node, session, SPACE_TRY(asked.flag("memory", true)), timeout));
  } else if (unix_ms_now() + static_cast<int64_t>(timeout * 1000) > session.expires_unix_ms()) {
    SPACE_TRY(set_timeout(at.node, session.id(), timeout));
  }
  const pb::Session now = SPACE_TRY(inspect(at.node, session.id()));
  return at.http.reply(was_paused ? 201 : 200, details_of(at, now));
}

result<> resume_sandbox(api_context& at, const pb::Session& session, const fields& asked) {
  if (!is_paused(session)) return fail(code::WRONG_STATE, "the sandbox is already running");
  return connect_sandbox(at, session, asked);
}

result<> fork_sandbox(api_context& at, const pb::Session& session, const fields& asked) {
  const uint64_t count = SPACE_TRY(asked.number("count", most_forks, 1));
  if (count == 0) return fail(code::INVALID, "count must be at least 1");
  const uint64_t timeout = SPACE_TRY(timeout_in(asked));
  json forks = json::array();
  for (json& made : SPACE_TRY(make_branches(at, session.id(), count, timeout)))
    forks.emplace_back()["sandbox"] = std::move(made);
  return at.http.reply(201, forks);
}

result<> snapshot_sandbox(api_context& at, const pb::Session& session, const fields& asked) {
  if (asked.has("name"))
    return fail(code::UNSUPPORTED, "SPACE does not support names for snapshots; use their ids");
  pb::Request request;
  request.mutable_take_snapshot()->set_session(session.id());
  request.mutable_take_snapshot()->set_files_only(!SPACE_TRY(asked.flag("memory", true)));
  const pb::Reply taken = SPACE_TRY(at.node.call(std::move(request)));
  return at.http.reply(201, details_of(taken.snapshot()));
}

result<> replace_network(api_context& at, const pb::Session& session, const fields& asked) {
  const bool allows_internet = SPACE_TRY(asked.flag("allow_internet_access", true));
  pb::Request request;
  pb::ChangeNetwork& change = *request.mutable_change_network();
  change.set_session(session.id());
  *change.mutable_revoke() = session.network();
  *change.mutable_allow() = SPACE_TRY(plan_network(asked, allows_internet, at.key));
  change.mutable_revoke()->clear_purpose();
  change.mutable_allow()->clear_purpose();
  SPACE_TRY(at.node.call(std::move(request)));
  return at.http.reply_with_nothing();
}

struct sandbox_route {
  std::string_view method;
  std::string_view action;
  result<> (*serve)(api_context&, const pb::Session&, const fields&);
};

constexpr auto sandbox_routes = std::to_array<sandbox_route>({
    {"GET", "", show_sandbox},
    {"DELETE", "", kill_sandbox},
    {"POST", "timeout", change_timeout},
    {"POST", "pause", pause_sandbox},
    {"POST", "connect", connect_sandbox},
    {"POST", "resume", resume_sandbox},
    {"POST", "fork", fork_sandbox},
    {"POST", "snapshots", snapshot_sandbox},
    {"PUT", "network", replace_network},
});

// ---- Snapshots ----

result<> list_snapshots(api_context& at) {
  const secrets::form query = SPACE_TRY(at.http.query());
  const std::string session = passes::session_in(secrets::field(query, "sandboxID"));
  pb::Request request;
  request.mutable_list_snapshots();
  const pb::Reply all = SPACE_TRY(at.node.call(std::move(request)));
  std::vector<const pb::Snapshot*> chosen;
  for (const pb::Snapshot& each : all.snapshots().snapshots()) {
    if (each.kind() == pb::Snapshot::USER && !query.contains("name") &&
        (session.empty() || each.session() == session))
      chosen.push_back(&each);
  }
  return reply_with_page(at.http, query, chosen,
                         [](const pb::Snapshot& each) { return details_of(each); });
}

result<> delete_snapshot(api_context& at, std::string_view snapshot) {
  pb::Request request;
  request.mutable_remove_snapshot()->set_snapshot(std::string(snapshot));
  SPACE_TRY(at.node.call(std::move(request)));
  return at.http.reply_with_nothing();
}

}  // namespace

result<> serve_api(api_context& at) {
  const std::string_view method = at.http.method();
  const bool is_second_version = at.http.path().starts_with("/v2/");
  std::vector<std::string_view> parts =
      split(at.http.path().substr(is_second_version ? 3 : 0), "/");
  parts.resize(std::max<size_t>(parts.size(), 3));
  const std::string_view kind = parts.size() == 3 ? parts[0] : "";
  const std::string_view id = parts[1];
  const auto read_fields = [&] { return at.http.whole_body().and_then(fields::parse); };

  if (kind == "sandboxes" && id.empty()) {
    if (method == "GET") return list_sandboxes(at, is_second_version);
    if (method == "POST") return create_sandbox(at, SPACE_TRY(read_fields()));
  }
  for (const sandbox_route& route : sandbox_routes) {
    if (kind != "sandboxes" || id.empty() || id == "metrics" || route.method != method ||
        route.action != parts[2])
      continue;
    const fields asked = SPACE_TRY(read_fields());
    if (!at.issuer.owns(at.key.tenant(), id))
      return fail(code::NOT_FOUND, "sandbox ", in_quotes(id), " not found");
    return route.serve(at, SPACE_TRY(inspect(at.node, passes::session_in(id))), asked);
  }
  if (kind == "snapshots" && id.empty() && method == "GET") return list_snapshots(at);
  if (kind == "templates" && id.starts_with(snapshot_prefix) && parts[2].empty() &&
      method == "DELETE")
    return delete_snapshot(at, id);
  return fail(code::UNSUPPORTED, "SPACE does not support ",
              in_quotes(concat(method, ' ', at.http.path())), " of E2B's API");
}

}  // namespace space::e2b
