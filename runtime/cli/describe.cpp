#include "runtime/cli/describe.hpp"

#include <array>
#include <ctime>

#include "runtime/os/shell.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

constexpr size_t short_digest_length = std::string_view("sha256:").size() + 12;

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string whole_seconds(int64_t milliseconds) {
  if (milliseconds < 1000) return "0s";
  return format_duration(std::chrono::seconds(milliseconds / 1000));
}

std::string age(int64_t unix_ms) { return whole_seconds(unix_ms_now() - unix_ms); }

std::string labels_of(const pb::Session& session) {
  std::string text;
  for (const pb::Label& label : session.labels()) {
    text += concat(text.empty() ? "" : ",", label.key(), '=', label.value());
  }
  return text;
}

std::string cores(uint32_t millicpus) {
  std::string text = concat(millicpus / 1000.0);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::string_view lifetime_of(const pb::Session& session) {
  if (session.lifetime() == pb::UNTIL_KEPT) return "still being filled";
  if (session.lifetime() == pb::WITH_CLIENT) return "ends with its client";
  if (session.lifetime() == pb::A_DAY_AFTER_CLIENT) return "ends a day after its client";
  return "until removed";
}

std::string mark_of(const pb::Check& check) {
  if (check.outcome() == pb::Check::PASSED) return "ok";
  return check.outcome() == pb::Check::WARNING ? "warning" : "FAILED";
}

char letter_of(const pb::Change& change) {
  if (change.kind() == pb::Change::ADDED) return 'A';
  return change.kind() == pb::Change::REMOVED ? 'D' : 'M';
}

}  // namespace

std::string shell_words(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quoted(word);
  return text;
}

std::string joined(const list_of<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text += concat(text.empty() ? "" : separator, word);
  return text;
}

std::string outcome_of(const pb::Exit& exit) {
  std::string_view cause = "exited";
  if (exit.reason() == pb::Exit::TIMED_OUT) cause = "timed out";
  if (exit.reason() == pb::Exit::KILLED) cause = "killed";
  return concat(cause, " (", exit.status(), exit.has_out_of_memory() ? ", out of memory)" : ")");
}

std::string_view state_of(const pb::Process& process) {
  return process.has_exit() ? "exited" : "running";
}

std::string local_time(int64_t unix_ms) {
  const time_t unix_seconds = unix_ms / 1000;
  tm parts{};
  ::localtime_r(&unix_seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

std::string path_of(const pb::Change& change) {
  return change.is_folder() && !change.path().ends_with('/') ? change.path() + '/' : change.path();
}

std::string text_line(const pb::Change& change) {
  return concat(letter_of(change), ' ', printable(path_of(change)), '\n');
}

std::string text_line(const pb::Lifecycle& event) {
  table_row cells{local_time(event.unix_ms()), or_dash(event.session()),
                  lower_case(pb::Lifecycle::Kind_Name(event.kind())), event.snapshot(),
                  event.detail()};
  std::erase(cells, "");
  return render({cells});
}

table session_table(const list_of<pb::Session>& sessions) {
  table rows{{"ID", "NAME", "STATE", "TEMPLATE", "BACKEND", "AGE", "LABELS"}};
  for (const pb::Session& session : sessions) {
    rows.push_back({session.id(), or_dash(session.name()),
                    lower_case(pb::State_Name(session.state())), session.template_name(),
                    session.backend(), age(session.created_unix_ms()), labels_of(session)});
  }
  return rows;
}

table session_details(const pb::Session& session) {
  table rows;
  auto add = [&rows](const char* name, const auto&... parts) {
    if (std::string value = concat(parts...); !value.empty()) rows.push_back({name, value});
  };
  add("id", session.id());
  add("name", session.name());
  add("state", lower_case(pb::State_Name(session.state())));
  add("note", session.note());
  add("backend", session.backend());
  add("backend_reason", session.backend_reason());
  add("template", session.template_name(), " (", session.template_digest(), ')');
  add("node", session.node());
  add("labels", or_dash(labels_of(session)));
  add("created", age(session.created_unix_ms()), " ago");
  add("lifetime", lifetime_of(session));
  if (session.expires_unix_ms() != 0) {
    add("expires", "in ", whole_seconds(session.expires_unix_ms() - unix_ms_now()));
  }
  add("start_snapshot", session.start_snapshot());
  add("workdir", session.defaults().workdir());
  add("user", session.defaults().user());
  for (const std::string& variable : session.defaults().env()) add("env", variable);

  const pb::Network& network = session.network();
  if (network.rules().empty() && network.policies().empty() && network.secrets().empty()) {
    add("allow", "nothing");
  }
  for (const std::string& rule : network.rules()) add("allow", rule);
  for (const std::string& policy : network.policies()) add("policy", policy);
  for (const std::string& secret : network.secrets()) add("secret", secret);
  add("purpose", network.purpose());

  const pb::Limits& limits = session.limits();
  const pb::Usage& usage = session.usage();
  add("memory", format_size(usage.memory_bytes()), " of ", format_size(limits.memory_bytes()),
      session.auto_memory() ? " (auto)" : "", ", peak ", format_size(usage.peak_memory_bytes()));
  if (usage.oom_kills() > 0) add("oom kills", usage.oom_kills());
  add("cpu", format_duration(std::chrono::milliseconds(usage.cpu_us() / 1000)), " used, ",
      limits.millicpus() == 0 ? "a fair share" : "at most " + cores(limits.millicpus()),
      " of the cores");
  add("processes", usage.processes(), " of ", limits.processes());
  add("disk",
      limits.disk_bytes() == 0 ? "no limit" : "at most " + format_size(limits.disk_bytes()));
  return rows;
}

table process_table(const list_of<pb::Process>& processes) {
  table rows{{"PROC", "PID", "STATE", "AGE", "OUTPUT", "COMMAND"}};
  for (const pb::Process& process : processes) {
    rows.push_back({concat(process.id()), concat(process.pid()),
                    process.has_exit() ? outcome_of(process.exit()) : "running",
                    age(process.started_unix_ms()), format_size(process.output_bytes()),
                    shell_words({process.argv().begin(), process.argv().end()})});
  }
  return rows;
}

table template_table(const list_of<pb::Template>& templates) {
  table rows{{"NAME", "DIGEST", "SIZE", "AGE", "SHARED"}};
  for (const pb::Template& entry : templates) {
    rows.push_back({entry.name(), entry.digest().substr(0, short_digest_length),
                    format_size(entry.size_bytes()), age(entry.created_unix_ms()),
                    entry.shared() ? "yes" : "no"});
  }
  return rows;
}

table secret_table(const list_of<pb::Secret>& secrets) {
  table rows{{"NAME", "HOSTS", "PROVIDER", "AGE", "PROBLEM"}};
  for (const pb::Secret& secret : secrets) {
    rows.push_back({secret.name(), joined(secret.hosts(), ", "), or_dash(secret.provider()),
                    age(secret.updated_unix_ms()), secret.problem()});
  }
  return rows;
}

table key_table(const list_of<pb::ApiKey>& keys) {
  table rows{{"ID", "NAME", "TENANT", "AGE", "EXPIRES", "KERNEL"}};
  for (const pb::ApiKey& key : keys) {
    const int64_t left_ms = key.expires_unix_ms() - unix_ms_now();
    const std::string expires = left_ms > 0 ? "in " + whole_seconds(left_ms) : "expired";
    rows.push_back({key.id(), or_dash(key.name()), key.tenant(), age(key.created_unix_ms()),
                    key.expires_unix_ms() == 0 ? "never" : expires,
                    key.may_share_kernel() ? "shared" : "own"});
  }
  return rows;
}

table check_table(const list_of<pb::Check>& checks) {
  table rows;
  for (const pb::Check& check : checks) {
    rows.push_back({mark_of(check), check.name(), check.detail()});
    if (check.outcome() != pb::Check::PASSED && !check.fix().empty()) {
      rows.push_back({"", "", "fix: " + check.fix()});
    }
  }
  return rows;
}

}  // namespace space::cli
