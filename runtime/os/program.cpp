#include "runtime/os/program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/os/text.hpp"

namespace space::os {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

result<pid_t> start_program(const std::vector<std::string>& words, const program_options& options) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  int target = 0;
  for (const int fd : {options.input, options.output, options.errors}) {
    if (fd == nowhere) {
      ::posix_spawn_file_actions_addopen(&files, target++, "/dev/null", O_RDWR, 0);
    } else {
      ::posix_spawn_file_actions_adddup2(&files, fd, target++);
    }
  }
  posix_spawnattr_t settings;
  ::posix_spawnattr_init(&settings);
  sigset_t ignored_here;
  ::sigemptyset(&ignored_here);
  ::sigaddset(&ignored_here, SIGPIPE);
  ::posix_spawnattr_setsigdefault(&settings, &ignored_here);
  ::posix_spawnattr_setflags(
      &settings, static_cast<short>(POSIX_SPAWN_SETSIGDEF |
                                    (options.has_own_session ? POSIX_SPAWN_SETSID : 0)));
  pid_t child = 0;
  const int problem =
      ::posix_spawnp(&child, words[0].c_str(), &files, &settings, pointers_to(words).data(),
                     options.environment ? pointers_to(*options.environment).data() : environ);
  ::posix_spawnattr_destroy(&settings);
  ::posix_spawn_file_actions_destroy(&files);
  if (problem == ENOENT) return fail(code::NOT_FOUND, in_quotes(words[0]), " is not on PATH");
  if (problem != 0) return failure(system_error(problem, "run " + in_quotes(words[0])));
  return child;
}

result<int> await_program(pid_t child) {
  int status = 0;
  SPACE_SYS(::waitpid(child, &status, 0), "wait for a program");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

result<int> run_program(const std::vector<std::string>& words, const program_options& options) {
  return start_program(words, options).and_then(await_program);
}

}  // namespace space::os
