#include "runtime/client/copy_git.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "runtime/os/files.hpp"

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

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// The child's pid, or -1.
pid_t spawn(std::vector<std::string> words, int output) {
  std::vector<std::string> environment = git_environment();
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = -1;
  const int problem = ::posix_spawnp(&child, words[0].c_str(), &actions, nullptr,
                                     pointers_to(words).data(), pointers_to(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  return problem == 0 ? child : -1;
}

}  // namespace

std::string ask_git(const std::string& folder, const std::vector<std::string>& arguments) {
  // Reading the index runs the program that core.fsmonitor names.
  std::vector<std::string> words{"git", "--no-pager", "-c", "core.fsmonitor=", "-C", folder};
  words.insert(words.end(), arguments.begin(), arguments.end());
  auto output = os::make_pipe();
  const pid_t child = output ? spawn(std::move(words), output->write.get()) : -1;
  if (child < 0) return "";
  output->write.reset();

  pollfd readable{output->read.get(), POLLIN, 0};
  const auto ready = os::checked([&] { return ::poll(&readable, 1, patience_ms); }, "wait for git");
  const auto answer = ready == 1 ? os::read_all(readable.fd, max_output_bytes)
                                 : fail(code::LIMIT, "git does not answer");
  if (!answer) ::kill(child, SIGKILL);
  int status = 0;
  std::ignore = os::checked([&] { return ::waitpid(child, &status, 0); }, "wait for git");
  return status == 0 ? answer.value_or("") : "";
}

}  // namespace space
