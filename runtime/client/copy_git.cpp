#include "runtime/client/copy_git.hpp"

#include <poll.h>

#include <csignal>
#include <cstdlib>

#include "runtime/os/files.hpp"
#include "runtime/os/program.hpp"

namespace space {
namespace {

/// A configuration can include a FIFO, and git would wait on it for ever.
constexpr int patience_ms = 10'000;
constexpr size_t max_output_bytes = 256 << 20;

std::vector<std::string> git_environment() {
  // A partial clone fetches what it lacks, through whatever program its configuration names.
  std::vector<std::string> settings{"GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1",
                                    "GIT_OPTIONAL_LOCKS=0"};
  for (const char* name : {"HOME", "PATH", "SUDO_UID", "XDG_CONFIG_HOME"}) {
    if (const char* value = std::getenv(name)) settings.push_back(concat(name, '=', value));
  }
  return settings;
}

}  // namespace

std::string ask_git(const std::string& folder, const std::vector<std::string>& arguments) {
  // Reading the index runs the program that core.fsmonitor names.
  std::vector<std::string> words{"git", "--no-pager", "-c", "core.fsmonitor=", "-C", folder};
  words.insert(words.end(), arguments.begin(), arguments.end());
  auto output = os::make_pipe();
  if (!output) return "";
  const auto child = os::start_program(
      words,
      {.output = output->write.get(), .errors = os::nowhere, .environment = git_environment()});
  if (!child) return "";
  output->write.reset();

  pollfd readable{output->read.get(), POLLIN, 0};
  const auto ready = os::checked([&] { return ::poll(&readable, 1, patience_ms); }, "wait for git");
  const auto answer = ready == 1 ? os::read_all(readable.fd, max_output_bytes)
                                 : fail(code::LIMIT, "git does not answer");
  if (!answer) ::kill(*child, SIGKILL);
  return os::await_program(*child) == 0 ? answer.value_or("") : "";
}

}  // namespace space
