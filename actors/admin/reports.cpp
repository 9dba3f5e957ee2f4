#include "actors/admin/reports.hpp"

#include <nlohmann/json.hpp>

#include "actors/admin/options.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/json.hpp"
#include "runtime/client/address.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::admin {
namespace {

using json = nlohmann::ordered_json;

std::string line_of(const json& object) {
  return object.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) + '\n';
}

std::string with_field(const std::string& line, const char* name, const std::string& value) {
  json object = json::parse(line);
  object[name] = value;
  return line_of(object);
}

template <class Value>
json or_null(const Value& value) {
  return value == Value{} ? json() : json(value);
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string age_text(int64_t age_ms) {
  return age_ms < 1000 ? "0s" : format_duration(std::chrono::seconds(age_ms / 1000));
}

std::string age_of(const pb::ActorStatus& status) {
  return age_text(static_cast<int64_t>(status.age_ms()));
}

std::string address_of(const pb::NodeRecord& node) {
  if (node.host().empty()) return "";
  return node_address{.host = node.host(), .port = static_cast<uint16_t>(node.port())}
      .host_and_port();
}

std::string actor_json(const placed_actor& actor) {
  const pb::ActorStatus& status = *actor.status;
  return line_of({{"id", status.id()},
                  {"kind", status.kind()},
                  {"parent", or_null(actor.parent)},
                  {"name", status.name()},
                  {"state", status.state()},
                  {"node", actor.node},
                  {"age_ms", status.age_ms()}});
}

std::string actor_line(const placed_actor& actor) {
  const pb::ActorStatus& status = *actor.status;
  const std::string words =
      concat(status.kind(), " #", status.id(), status.name().empty() ? "" : " ", status.name(),
             actor.parent == 0 ? " on " + actor.node : "", ": ", status.state());
  return concat(actor.branch, printable(words), " (", age_of(status), ")\n");
}

std::string node_json(const pb::NodeList::Node& node) {
  const pb::NodeRecord& record = node.record();
  const pb::NodeLoad& load = record.load();
  return line_of({{"name", record.name()},
                  {"state", node.state()},
                  {"leader", node.is_leader()},
                  {"sessions", load.sessions()},
                  {"max_sessions", load.max_sessions()},
                  {"epoch", record.epoch()},
                  {"address", or_null(address_of(record))},
                  {"backends", word_list(load.backends().begin(), load.backends().end())},
                  {"cores", or_null(load.cores())},
                  {"memory_bytes", or_null(load.memory_bytes())},
                  {"used_memory_bytes", load.used_memory_bytes()},
                  {"started_unix_ms", or_null(record.started_unix_ms())}});
}

cli::table_row node_row(const pb::NodeList::Node& node) {
  const pb::NodeRecord& record = node.record();
  const pb::NodeLoad& load = record.load();
  const std::string memory =
      concat(format_size(load.used_memory_bytes()), " of ", format_size(load.memory_bytes()));
  const bool has_age = record.started_unix_ms() != 0 && node.state() != "lost";
  return {record.name(),
          concat(node.state(), node.is_leader() ? ", leader" : ""),
          concat(load.sessions()),
          load.memory_bytes() == 0 ? "-" : memory,
          or_dash(cli::joined(load.backends(), ",")),
          or_dash(address_of(record)),
          record.epoch() == 0 ? "-" : concat(record.epoch()),
          has_age ? age_text(unix_ms_now() - record.started_unix_ms()) : "-"};
}

const char* use_of(const pb::PoolList::Pool& pool) {
  return pool.is_for_runs() ? "runs" : "sessions";
}

std::string pool_json(const pb::PoolList::Pool& pool) {
  return line_of({{"node", pool.node()},
                  {"backend", or_null(pool.backend())},
                  {"template_digest", or_null(pool.template_digest())},
                  {"for", use_of(pool)},
                  {"ready", pool.ready()},
                  {"target", pool.target()},
                  {"min", pool.sizes().least()},
                  {"max", pool.sizes().most()}});
}

cli::table_row pool_row(const pb::PoolList::Pool& pool) {
  const std::string& digest = pool.template_digest();
  return {pool.node(),
          or_dash(pool.backend()),
          or_dash(digest.substr(digest.find(':') + 1, 12)),
          use_of(pool),
          concat(pool.ready()),
          concat(pool.target()),
          concat(pool.sizes().least()),
          concat(pool.sizes().most())};
}

std::string tenant_json(const pb::TenantList::Tenant& tenant) {
  return line_of({{"name", tenant.name()},
                  {"sessions", tenant.sessions()},
                  {"max_sessions", or_null(tenant.max_sessions())},
                  {"keys", tenant.keys()}});
}

cli::table_row tenant_row(const pb::TenantList::Tenant& tenant) {
  return {tenant.name(), concat(tenant.sessions()),
          tenant.max_sessions() == 0 ? "-" : concat(tenant.max_sessions()), concat(tenant.keys())};
}

template <class Items, class Line>
std::string lines_of(const Items& items, Line line) {
  std::string lines;
  for (const auto& item : items) lines += line(item);
  return lines;
}

template <class Items, class Row>
std::string table_of(const Items& items, Row row, cli::table_row heads) {
  cli::table rows{std::move(heads)};
  for (const auto& item : items) rows.push_back(row(item));
  return cli::render(rows);
}

}  // namespace

std::string report(const actor_list& actors, bool as_json) {
  return lines_of(actors, as_json ? actor_json : actor_line);
}

std::string report_in_full(const placed_actor& actor, bool as_json) {
  if (as_json) return actor_json(actor);
  const pb::ActorStatus& status = *actor.status;
  const std::string supervisor = actor.parent == 0 ? "-" : concat(actor.node, '/', actor.parent);
  const cli::table fields{{"id:", actor.address()},          {"kind:", status.kind()},
                          {"name:", or_dash(status.name())}, {"state:", status.state()},
                          {"age:", age_of(status)},          {"supervisor:", supervisor}};
  if (status.children().empty()) return cli::render(fields);
  return concat(cli::render(fields), '\n', report(depth_first(actor), false));
}

std::string report(const pb::NodeList& list, bool as_json) {
  if (as_json) return lines_of(list.nodes(), node_json);
  return table_of(list.nodes(), node_row,
                  {"NAME", "STATE", "SESSIONS", "MEMORY", "BACKENDS", "ADDRESS", "EPOCH", "AGE"});
}

std::string report(const pb::PoolList& list, bool as_json) {
  if (as_json) return lines_of(list.pools(), pool_json);
  return table_of(list.pools(), pool_row,
                  {"NODE", "BACKEND", "TEMPLATE", "FOR", "READY", "TARGET", "MIN", "MAX"});
}

std::string report(const pb::DrainProgress::Move& move, bool as_json) {
  if (as_json) {
    return line_of({{"session", move.session()},
                    {"node", or_null(move.node())},
                    {"problem", or_null(move.problem())}});
  }
  std::string outcome = move.node().empty() ? "was removed meanwhile" : "moved to " + move.node();
  if (!move.problem().empty()) outcome = "failed: " + move.problem();
  return cli::render({cli::table_row{move.session(), outcome}});
}

std::string report(const pb::TenantList& list, bool as_json) {
  if (as_json) return lines_of(list.tenants(), tenant_json);
  return table_of(list.tenants(), tenant_row, {"NAME", "SESSIONS", "QUOTA", "KEYS"});
}

std::string report(const pb::ApiKeyList& list, bool as_json) {
  if (!as_json) return cli::render(cli::key_table(list.keys()));
  return lines_of(list.keys(), [](const pb::ApiKey& key) { return cli::json_line(key); });
}

std::string report_new_key(const pb::ApiKey& key, bool as_json) {
  if (!as_json) return key.key() + '\n';
  return with_field(cli::json_line(key), "key", key.key());
}

std::string report(const pb::Lifecycle& event, bool as_json) {
  if (as_json) return with_field(cli::json_line(event), "node", event.node());
  return concat(printable(event.node()), "  ", cli::text_line(event));
}

}  // namespace space::admin
