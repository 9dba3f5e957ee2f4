// The options that several subcommands share. Each group declares itself on a command line and,
// once that is parsed, turns its words into part of a request, without asking the node.
#pragma once

#include "runtime/cli/command_line.hpp"
#include "runtime/cli/values.hpp"

namespace space::cli {

using label_list = google::protobuf::RepeatedPtrField<pb::Label>;

result<label_list> parse_labels(const std::vector<std::string>& words);

class session_argument {
 public:
  explicit session_argument(command_line& line);
  result<std::string> value() const;

 private:
  std::string word_;
};

/// A session or a snapshot.
class source_argument {
 public:
  explicit source_argument(command_line& line);
  result<std::string> value() const;

 private:
  std::string word_;
};

/// -e, -w and -u.
class defaults_options {
 public:
  explicit defaults_options(command_line& line);
  result<pb::Defaults> value() const;

 private:
  std::vector<std::string> env_;
  std::optional<std::string> workdir_, user_;
};

class backend_option {
 public:
  backend_option(command_line& line, const char* help);
  /// Empty if it was not given.
  result<std::string> value() const;

 private:
  std::optional<std::string> name_;
};

constexpr const char* auto_backend_help =
    "firecracker, qemu, native or docker (default: auto, the strongest that works)";

constexpr const char* node_help = "In a cluster, the node to use (default: the scheduler's choice)";

/// --start and --ready.
class startup_options {
 public:
  explicit startup_options(command_line& line);
  result<pb::Startup> value() const;

 private:
  std::optional<std::string> command_, ready_;
};

/// --policy and --secret.
class grant_options {
 public:
  explicit grant_options(command_line& line);
  result<pb::Network> value(const std::vector<std::string>& rules) const;

 private:
  std::vector<std::string> policies_, secrets_;
};

/// What `run` and `create` share.
class session_options {
 public:
  explicit session_options(command_line& line);
  result<pb::CreateSession> request() const;

  /// Their sources are known to exist.
  result<std::vector<copy_paths>> copies() const;

 private:
  result<pb::Limits> limits() const;
  result<pb::Network> network() const;

  defaults_options defaults_;
  grant_options grants_;
  std::optional<std::string> template_, backend_, memory_, cpus_, disk_, processes_, ttl_, name_;
  std::optional<std::string> purpose_, node_;
  std::vector<std::string> labels_, copies_, rules_;
};

/// -t and --timeout.
class exec_options {
 public:
  explicit exec_options(command_line& line);
  void use_terminal() { terminal_ = true; }

  /// A request for a command in the foreground. With a terminal, it gets our TERM unless
  /// `settings` or `session_defaults` has one.
  result<pb::Exec> request(const std::vector<std::string>& argv, pb::Defaults settings,
                           const pb::Defaults& session_defaults = {}) const;

 private:
  bool terminal_ = false;
  std::optional<std::string> timeout_;
};

}  // namespace space::cli
