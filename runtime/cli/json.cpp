#include "runtime/cli/json.hpp"

#include <nlohmann/json.hpp>

#include "runtime/cli/describe.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

using json = nlohmann::ordered_json;

std::string line_of(const json& object) {
  return object.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) + '\n';
}

/// Null for what the schema leaves empty or zero when there is none.
template <class Value>
json or_null(const Value& value) {
  return value == Value{} ? json() : json(value);
}

json array_of(const list_of<std::string>& words) {
  return std::vector<std::string>(words.begin(), words.end());
}

json to_object(const pb::Defaults& defaults) {
  return {{"env", array_of(defaults.env())},
          {"workdir", or_null(defaults.workdir())},
          {"user", or_null(defaults.user())}};
}

json to_object(const pb::Usage& usage) {
  return {{"memory_bytes", usage.memory_bytes()},
          {"peak_memory_bytes", usage.peak_memory_bytes()},
          {"cpu_us", usage.cpu_us()},
          {"processes", usage.processes()},
          {"oom_kills", usage.oom_kills()}};
}

json to_object(const pb::Exit& exit) {
  return {{"reason", lower_case(pb::Exit::Reason_Name(exit.reason()))},
          {"status", exit.status()},
          {"signal", or_null(exit.signal())},
          {"out_of_memory", exit.has_out_of_memory()}};
}

}  // namespace

std::string json_line(const pb::Session& session) {
  json labels = json::object();
  for (const pb::Label& label : session.labels()) labels[label.key()] = label.value();
  const json limits{{"memory_bytes", session.limits().memory_bytes()},
                    {"auto_memory", session.auto_memory()},
                    {"cpus", or_null(session.limits().millicpus() / 1000.0)},
                    {"disk_bytes", session.limits().disk_bytes()},
                    {"processes", session.limits().processes()}};
  json object{{"id", session.id()},
              {"name", or_null(session.name())},
              {"state", lower_case(pb::State_Name(session.state()))},
              {"note", or_null(session.note())},
              {"backend", session.backend()},
              {"template", session.template_name()},
              {"template_digest", session.template_digest()},
              {"node", session.node()},
              {"labels", labels},
              {"limits", limits},
              {"defaults", to_object(session.defaults())},
              {"lifetime", lower_case(pb::Lifetime_Name(session.lifetime()))},
              {"created_unix_ms", session.created_unix_ms()},
              {"expires_unix_ms", or_null(session.expires_unix_ms())},
              {"start_snapshot", or_null(session.start_snapshot())},
              {"is_branch", session.is_branch()},
              {"from_warm_pool", session.from_warm_pool()}};
  if (session.has_usage()) object["usage"] = to_object(session.usage());
  return line_of(object);
}

std::string json_line(const pb::Process& process) {
  return line_of({{"id", process.id()},
                  {"pid", process.pid()},
                  {"state", state_of(process)},
                  {"argv", array_of(process.argv())},
                  {"terminal", process.terminal()},
                  {"started_unix_ms", process.started_unix_ms()},
                  {"output_bytes", process.output_bytes()},
                  {"exit", process.has_exit() ? to_object(process.exit()) : json()}});
}

std::string json_line(const pb::Template& entry) {
  return line_of({{"name", entry.name()},
                  {"digest", entry.digest()},
                  {"size_bytes", entry.size_bytes()},
                  {"created_unix_ms", entry.created_unix_ms()},
                  {"shared", entry.shared()},
                  {"defaults", to_object(entry.defaults())}});
}

std::string json_line(const pb::Check& check) {
  return line_of({{"name", check.name()},
                  {"outcome", lower_case(pb::Check::Outcome_Name(check.outcome()))},
                  {"detail", check.detail()},
                  {"fix", or_null(check.fix())}});
}

std::string json_line(const pb::Change& change) {
  return line_of(
      {{"change", lower_case(pb::Change::Kind_Name(change.kind()))}, {"path", path_of(change)}});
}

std::string json_line(const pb::Lifecycle& event) {
  return line_of({{"event", lower_case(pb::Lifecycle::Kind_Name(event.kind()))},
                  {"unix_ms", event.unix_ms()},
                  {"session", or_null(event.session())},
                  {"snapshot", or_null(event.snapshot())},
                  {"detail", or_null(event.detail())}});
}

std::string json_lines(const pb::SnapshotList& history) {
  std::string lines;
  for (const pb::Snapshot& snapshot : history.snapshots()) {
    lines += line_of({{"id", snapshot.id()},
                      {"session", snapshot.session()},
                      {"parent", or_null(snapshot.parent())},
                      {"kind", lower_case(pb::Snapshot::Kind_Name(snapshot.kind()))},
                      {"created_unix_ms", snapshot.created_unix_ms()},
                      {"size_bytes", snapshot.size_bytes()},
                      {"head", snapshot.id() == history.head()}});
  }
  return lines;
}

}  // namespace space::cli
