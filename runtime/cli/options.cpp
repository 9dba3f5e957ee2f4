#include "runtime/cli/options.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "runtime/cli/rule_words.hpp"
#include "runtime/cli/terminal.hpp"
#include "runtime/os/fd.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

bool sets_terminal_type(const pb::Defaults& defaults) {
  return std::ranges::any_of(
      defaults.env(), [](const std::string& variable) { return variable.starts_with("TERM="); });
}

}  // namespace

result<label_list> parse_labels(const std::vector<std::string>& words) {
  label_list labels;
  for (const std::string& word : words) {
    labels.Add(SPACE_TRY(for_option("--label", parse_label(word))));
  }
  return labels;
}

session_argument::session_argument(command_line& line) {
  line.argument("ID", word_, "A session's id or name");
}

result<std::string> session_argument::value() const { return parse_session_id(word_); }

source_argument::source_argument(command_line& line) {
  line.argument("ID", word_, "A session's id or name, or a snapshot's id");
}

result<std::string> source_argument::value() const { return parse_id(word_, "the id"); }

defaults_options::defaults_options(command_line& line) {
  line.option("-e,--env", "NAME[=VALUE]", env_, "Set a variable; NAME alone takes your value");
  line.option("-w,--workdir", "DIR", workdir_, "Working directory");
  line.option("-u,--user", "USER[:GROUP]", user_, "User and group, by name or number");
}

result<pb::Defaults> defaults_options::value() const {
  pb::Defaults defaults;
  for (const std::string& word : env_) {
    if (auto variable = SPACE_TRY(for_option("-e", parse_variable(word)))) {
      defaults.add_env(std::move(*variable));
    }
  }
  if (workdir_ && workdir_->empty()) return fail(code::INVALID, "-w is empty");
  if (workdir_) defaults.set_workdir(*workdir_);
  if (user_) defaults.set_user(SPACE_TRY(parse_name(*user_, "-u")));
  return defaults;
}

backend_option::backend_option(command_line& line, const char* help) {
  line.option("--backend", "NAME", name_, help);
}

result<std::string> backend_option::value() const {
  return name_ ? parse_name(*name_, "--backend").map(lower_case) : "";
}

startup_options::startup_options(command_line& line) {
  line.option("--start", "COMMAND", command_,
              "A shell command that already runs in each new sandbox");
  line.option("--ready", "COMMAND", ready_, "A shell command that succeeds once that one is ready");
}

result<pb::Startup> startup_options::value() const {
  if (command_ && trim(*command_).empty()) return fail(code::INVALID, "--start is empty");
  if (ready_ && !command_) return fail(code::INVALID, "--ready needs --start");
  pb::Startup startup;
  startup.set_command(std::string(trim(command_.value_or(""))));
  startup.set_ready(std::string(trim(ready_.value_or(""))));
  return startup;
}

grant_options::grant_options(command_line& line) {
  line.option("--secret", "NAME", secrets_, "A secret: $NAME stands in for it, at its own hosts");
  line.option("--policy", "NAME", policies_, "The rules of a policy in the node's config");
}

result<pb::Network> grant_options::value(const std::vector<std::string>& rules) const {
  pb::Network network;
  network.mutable_rules()->Add(rules.begin(), rules.end());
  for (const auto& word : policies_) network.add_policies(SPACE_TRY(parse_name(word, "--policy")));
  for (const auto& word : secrets_) {
    network.add_secrets(SPACE_TRY(for_option("--secret", parse_secret_name(word))));
  }
  return network;
}

session_options::session_options(command_line& line) : defaults_(line), grants_(line) {
  line.option("--allow", "RULE", rules_, "Open a destination, such as 'GET api.example.com/v1/*'");
  line.option("--purpose", "WORD", purpose_, "What the session is for: for policies and the audit");
  line.option("--template", "NAME", template_, "Root filesystem (default: 'default')");
  line.option("--backend", "NAME", backend_, auto_backend_help);
  line.option("--node", "NAME", node_, node_help);
  line.option("--memory", "SIZE", memory_, "Memory limit, such as 512M (default: auto)");
  line.option("--cpus", "N", cpus_, "CPU limit in cores, such as 0.5 (default: a fair share)");
  line.option("--disk", "SIZE", disk_, "Limit on the files written, such as 10G");
  line.option("--processes", "N", processes_, "Limit on processes and threads");
  line.option("--ttl", "DURATION", ttl_, "Remove the session after this long, such as 2h");
  line.option("--name", "NAME", name_, "A name that serves wherever the id does");
  line.option("--label", "KEY=VALUE", labels_, "Label the session, for 'ls' and 'rm'");
  line.option("--copy", "SRC:DST", copies_, "Copy a file or a folder's contents in first");
}

result<pb::Limits> session_options::limits() const {
  pb::Limits limits;
  if (memory_ && lower_case(trim(*memory_)) != "auto") {
    limits.set_memory_bytes(SPACE_TRY(for_option("--memory", parse_size_limit(*memory_))));
  }
  if (cpus_) limits.set_millicpus(SPACE_TRY(for_option("--cpus", parse_millicpus(*cpus_))));
  if (disk_) limits.set_disk_bytes(SPACE_TRY(for_option("--disk", parse_size_limit(*disk_))));
  if (processes_) {
    limits.set_processes(SPACE_TRY(for_option("--processes", parse_count_limit(*processes_))));
  }
  return limits;
}

result<pb::Network> session_options::network() const {
  for (const std::string& rule : rules_) SPACE_TRY(for_option("--allow", check_whole_rule(rule)));
  pb::Network network = SPACE_TRY(grants_.value(rules_));
  if (purpose_) network.set_purpose(SPACE_TRY(parse_name(*purpose_, "--purpose")));
  return network;
}

result<pb::CreateSession> session_options::request() const {
  pb::CreateSession request;
  if (name_) request.set_name(SPACE_TRY(parse_name(*name_, "--name")));
  if (template_) request.set_template_name(SPACE_TRY(parse_name(*template_, "--template")));
  if (backend_) request.set_backend(lower_case(SPACE_TRY(parse_name(*backend_, "--backend"))));
  if (node_) request.set_node(SPACE_TRY(parse_name(*node_, "--node")));
  if (ttl_) request.set_ttl_ms(SPACE_TRY(for_option("--ttl", parse_milliseconds(*ttl_))));
  *request.mutable_limits() = SPACE_TRY(limits());
  *request.mutable_defaults() = SPACE_TRY(defaults_.value());
  *request.mutable_labels() = SPACE_TRY(parse_labels(labels_));
  *request.mutable_network() = SPACE_TRY(network());
  return request;
}

result<std::vector<copy_paths>> session_options::copies() const {
  std::vector<copy_paths> copies;
  for (const std::string& word : copies_) {
    const copy_paths paths = SPACE_TRY(for_option("--copy", parse_copy_in(word)));
    struct stat status{};
    SPACE_SYS(::lstat(paths.host.c_str(), &status), "--copy: ", in_quotes(paths.host));
    copies.push_back(paths);
  }
  return copies;
}

exec_options::exec_options(command_line& line) {
  line.flag("-t,--tty", terminal_, "Give the command a terminal");
  line.option("--timeout", "DURATION", timeout_, "End it and its descendants after this long");
}

result<pb::Exec> exec_options::request(const std::vector<std::string>& argv, pb::Defaults settings,
                                       const pb::Defaults& session_defaults) const {
  pb::Exec request;
  request.mutable_argv()->Add(argv.begin(), argv.end());
  if (timeout_) {
    request.set_timeout_ms(SPACE_TRY(for_option("--timeout", parse_milliseconds(*timeout_))));
  }
  if (terminal_) {
    *request.mutable_terminal() = terminal_size();
    const char* type = std::getenv("TERM");
    if (type != nullptr && !sets_terminal_type(settings) && !sets_terminal_type(session_defaults)) {
      settings.add_env(concat("TERM=", type));
    }
  }
  *request.mutable_settings() = std::move(settings);
  request.set_no_input(stdin_is_null());
  return request;
}

}  // namespace space::cli
