#pragma once

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::launcher {

/// /proc/PID/status. A process that has gone has no name, and zeros.
class process_status {
 public:
  explicit process_status(pid_t pid)
      : text_('\n' + os::read_file(AT_FDCWD, concat("/proc/", pid, "/status")).value_or("")) {}

  std::string name() const { return std::string(values("Name").front()); }
  pid_t parent() const { return to_number<pid_t>(values("PPid").front()).value_or(0); }
  pid_t tracer() const { return to_number<pid_t>(values("TracerPid").front()).value_or(0); }
  pid_t pid_in_sandbox() const { return to_number<pid_t>(values("NSpid").back()).value_or(0); }
  /// How many PID namespaces it is in.
  size_t depth() const { return values("NSpid").size(); }
  uid_t user() const { return to_number<uid_t>(values("Uid").front()).value_or(0); }
  uint64_t private_bytes() const { return table_value(text_, "RssAnon").value_or(0) * 1024; }

 private:
  std::vector<std::string_view> values(std::string_view key) const {
    const std::string_view text = text_;
    const size_t line = text.find(concat('\n', key, ":\t"));
    if (line == std::string_view::npos) return {""};
    const size_t start = line + key.size() + 3;
    auto found = split(text.substr(start, text.find('\n', start) - start), "\t");
    if (found.empty()) found.emplace_back();
    return found;
  }

  std::string text_;
};

}  // namespace space::launcher
