#include "runtime/mcp/protocol.hpp"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::mcp {
namespace {

// Copying or printing a value recurses, so nothing that was received is, unless it is a scalar.
using json = nlohmann::json;

/// Newest first. All but the first begin with `initialize`.
constexpr auto revisions = std::to_array<std::string_view>(
    {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"});

constexpr std::string_view revision_with_batches = "2025-03-26";
constexpr size_t max_batch_messages = 1024;
constexpr size_t max_progress_token_bytes = 1024;  // So that a pipe takes its line whole.

constexpr const char* revision_key = "io.modelcontextprotocol/protocolVersion";
constexpr const char* capabilities_key = "io.modelcontextprotocol/clientCapabilities";
constexpr const char* server_key = "io.modelcontextprotocol/serverInfo";
constexpr int cache_ms = 3'600'000;

constexpr const char* instructions =
    "These tools work in a Linux sandbox, which is made on first use and sees nothing of the "
    "user's machine but what was copied in. It reaches only the hosts that the user has allowed. "
    "A secret's variable holds a placeholder, which works as the secret in HTTP headers to its own "
    "hosts. Snapshots and branches take milliseconds: take one before a risky step.";

enum class rpc_error {
  not_json = -32700,
  invalid_request = -32600,
  no_such_method = -32601,
  invalid_params = -32602,
  unsupported_revision = -32022,
};

std::string response_line(const request_id& id, const char* kind, const json& body) {
  return concat(R"({"jsonrpc":"2.0","id":)", id.json.empty() ? "null" : id.json, ",\"", kind,
                "\":", body.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace),
                "}\n");
}

std::string error_line(const request_id& id, rpc_error kind, const std::string& message,
                       json data = {}) {
  json body{{"code", static_cast<int>(kind)}, {"message", message}};
  if (!data.is_null()) body["data"] = std::move(data);
  return response_line(id, "error", body);
}

json server_info() { return {{"name", "space"}, {"version", SPACE_VERSION}}; }

std::string result_line(const request_id& id, json body) {
  if (id.is_stateless) {
    body["resultType"] = "complete";
    body["_meta"][server_key] = server_info();
  }
  return response_line(id, "result", body);
}

std::string cacheable_line(const request_id& id, json body) {
  if (id.is_stateless) body.update({{"ttlMs", cache_ms}, {"cacheScope", "public"}});
  return result_line(id, std::move(body));
}

/// Null if it is absent, or if `object` is none.
const json& member(const json& object, std::string_view name) {
  static const json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string_view text_in(const json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

std::string id_in(const json& value) {
  return value.is_string() || value.is_number_integer() ? value.dump() : "";
}

json introduction() {
  return {{"capabilities", {{"tools", json::object()}}}, {"instructions", instructions}};
}

json schema_of(const tool& offered) {
  constexpr std::array type_names{"string", "integer", "boolean"};
  json schema{{"type", "object"}, {"additionalProperties", false}};
  for (const parameter& each : offered.parameters) {
    json& property = schema["properties"][std::string(each.name)];
    property = {{"type", type_names.at(static_cast<size_t>(each.kind))},
                {"description", each.description}};
    if (each.kind == value_kind::number) {
      property.update({{"minimum", each.least}, {"maximum", each.most}});
    }
    if (each.is_required) schema["required"].push_back(each.name);
  }
  return schema;
}

json tool_list() {
  json listed;
  for (const tool& offered : all_tools()) {
    listed["tools"].push_back({{"name", offered.name},
                               {"description", offered.description},
                               {"inputSchema", schema_of(offered)},
                               {"annotations", {{"readOnlyHint", offered.is_read_only}}}});
  }
  return listed;
}

/// Models often put numbers and flags in quotes, so those count too.
result<arguments::value> value_for(const parameter& wanted, const json& value) {
  if (wanted.kind == value_kind::text) {
    if (value.is_string()) return std::string(text_in(value));
    return fail(code::INVALID, '`', wanted.name, "` must be a string");
  }
  if (wanted.kind == value_kind::flag) {
    if (value.is_boolean()) return value.get<bool>();
    const std::string word = lower_case(trim(text_in(value)));
    if (word == "true" || word == "false") return word == "true";
    return fail(code::INVALID, '`', wanted.name, "` must be true or false");
  }
  const double number =
      value.is_number() ? value.get<double>() : to_number<double>(text_in(value)).value_or(NAN);
  if (number == std::floor(number) && number >= static_cast<double>(wanted.least) &&
      number <= static_cast<double>(wanted.most)) {
    return static_cast<int64_t>(number);
  }
  return fail(code::INVALID, '`', wanted.name, "` must be a whole number from ", wanted.least,
              " to ", wanted.most);
}

result<arguments> arguments_for(const tool& chosen, const json& given) {
  for (const auto& item : given.items()) {
    if (std::ranges::count(chosen.parameters, item.key(), &parameter::name) > 0) continue;
    std::string names;
    for (const parameter& each : chosen.parameters) names += concat(' ', each.name);
    return fail(code::INVALID, "no argument ", in_quotes(item.key()), "; there are:", names);
  }
  arguments checked;
  for (const parameter& wanted : chosen.parameters) {
    if (const json& value = member(given, wanted.name); !value.is_null()) {
      checked.values[wanted.name] = SPACE_TRY(value_for(wanted, value));
    } else if (wanted.is_required) {
      return fail(code::INVALID, '`', wanted.name, "` is required");
    }
  }
  return checked;
}

protocol::action call_tool(const request_id& id, const json& params) {
  const std::string_view name = text_in(member(params, "name"));
  const std::span<const tool> offered = all_tools();
  const auto chosen = std::ranges::find(offered, name, &tool::name);
  if (chosen == offered.end()) {
    return error_line(id, rpc_error::invalid_params, "unknown tool " + in_quotes(name));
  }
  const json& given = member(params, "arguments");
  if (!given.is_null() && !given.is_object()) {
    return error_line(id, rpc_error::invalid_params, "arguments must be an object");
  }
  result<arguments> checked = arguments_for(*chosen, given);
  // As a tool's error the model reads it, and can do better.
  if (!checked) return answer_line(id, {checked.error().message, true});
  std::string token = id_in(member(member(params, "_meta"), "progressToken"));
  if (token.size() > max_progress_token_bytes) token.clear();
  return tool_request{id, &*chosen, std::move(*checked), std::move(token)};
}

std::string_view revision_for(std::string_view asked) {
  const auto* known = std::find(revisions.begin() + 1, revisions.end(), asked);
  return known == revisions.end() ? revisions[1] : *known;
}

std::string initialize_line(const request_id& id, std::string_view revision) {
  json body = introduction();
  body["protocolVersion"] = revision;
  body["serverInfo"] = server_info();
  return result_line(id, std::move(body));
}

/// Empty if there is nothing wrong.
std::string objection_to(const request_id& id, const json& meta) {
  const json& revision = member(meta, revision_key);
  if (revision.is_string() && std::ranges::count(revisions, text_in(revision)) == 0) {
    return error_line(id, rpc_error::unsupported_revision, "Unsupported protocol version",
                      {{"supported", revisions}, {"requested", revision}});
  }
  if (revision.is_string() && member(meta, capabilities_key).is_object()) return "";
  return error_line(id, rpc_error::invalid_params,
                    concat("params._meta needs ", revision_key, " and ", capabilities_key,
                           ", unless initialize comes first"));
}

protocol::action carry_out_method(const request_id& id, std::string_view method,
                                  const json& params) {
  if (method == "tools/call") return call_tool(id, params);
  if (method == "tools/list") {
    if (member(params, "cursor").is_null()) return cacheable_line(id, tool_list());
    return error_line(id, rpc_error::invalid_params, "no such cursor: the list has one page");
  }
  if (method == "server/discover") {
    json body = introduction();
    body["supportedVersions"] = revisions;
    return cacheable_line(id, std::move(body));
  }
  return result_line(id, json::object());
}

protocol::action action_for(const json& message, std::string_view& agreed_revision) {
  if (!message.is_object()) return refusal_line({}, "a message is one object");
  const json& method = member(message, "method");
  const json& params = member(message, "params");
  // We ask nothing, and to answer an answer could go on for ever.
  if (method.is_null() && (message.contains("result") || message.contains("error"))) {
    return direct_reply();
  }
  request_id id{id_in(member(message, "id"))};
  if (text_in(member(message, "jsonrpc")) != "2.0" || !method.is_string()) {
    return refusal_line(id, R"(a request needs "jsonrpc": "2.0" and a method)");
  }
  const std::string_view name = text_in(method);
  if (!message.contains("id")) {
    if (name != "notifications/cancelled") return direct_reply();
    return cancellation_notice{id_in(member(params, "requestId"))};
  }
  if (id.json.empty()) return refusal_line(id, "an id is a string or an integer");
  if (!params.is_null() && !params.is_object()) {
    return error_line(id, rpc_error::invalid_params, "params must be an object");
  }

  if (name == "initialize") {
    const json& asked = member(params, "protocolVersion");
    if (!asked.is_string()) return error_line(id, rpc_error::invalid_params, "no protocolVersion");
    agreed_revision = revision_for(text_in(asked));
    return initialize_line(id, agreed_revision);
  }
  if (name != "tools/call" && name != "tools/list" && name != "server/discover" && name != "ping") {
    return error_line(id, rpc_error::no_such_method, "unknown method " + in_quotes(name));
  }
  const json& meta = member(params, "_meta");
  id.is_stateless = meta.contains(revision_key) || name == "server/discover";
  if (id.is_stateless || (agreed_revision.empty() && name != "ping")) {
    if (std::string objection = objection_to(id, meta); !objection.empty()) return objection;
  }
  return carry_out_method(id, name, params);
}

protocol::received only(protocol::action action) {
  protocol::received one;
  one.actions.push_back(std::move(action));
  return one;
}

}  // namespace

protocol::received protocol::receive(std::string_view line) {
  if (trim(line).empty()) return {};
  const json message = json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (message.is_discarded()) return only(error_line({}, rpc_error::not_json, "not valid JSON"));
  if (!message.is_array() || agreed_revision_ != revision_with_batches)
    return only(action_for(message, agreed_revision_));
  if (message.empty() || message.size() > max_batch_messages)
    return only(refusal_line({}, concat("a batch has 1 to ", max_batch_messages, " messages")));
  received batch{.is_batch = true};
  for (const json& each : message) batch.actions.push_back(action_for(each, agreed_revision_));
  return batch;
}

std::string answer_line(const request_id& id, const answer& given) {
  json content = json::array();
  if (!given.image.empty()) {
    content.push_back({{"type", "image"},
                       {"mimeType", given.image_type},
                       {"data", egress::to_base64(given.image)}});
  }
  if (given.image.empty() || !given.text.empty()) {
    content.push_back({{"type", "text"}, {"text", given.text}});
  }
  return result_line(id, {{"content", std::move(content)}, {"isError", given.is_error}});
}

std::string progress_line(const std::string& token, std::chrono::seconds elapsed) {
  return concat(R"({"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":)",
                token, R"(,"progress":)", elapsed.count(), R"(,"message":"running for )",
                format_duration(elapsed), "\"}}\n");
}

std::string batch_line(const std::vector<std::string>& lines) {
  std::string joined;
  for (const std::string& line : lines)
    joined.append(joined.empty() ? "[" : ",").append(trim(line));
  return joined + "]\n";
}

std::string refusal_line(const request_id& id, const std::string& why) {
  return error_line(id, rpc_error::invalid_request, why);
}

}  // namespace space::mcp
