#include "bench/process.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {

program operator+(program first, const program& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

program dd(const char* source, uint64_t bytes) {
  return {"/bin/dd",     concat("if=", source),  "bs=128K", "iflag=count_bytes,fullblock",
          "status=none", concat("count=", bytes)};
}

program write_random(const std::string& path, uint64_t bytes) {
  return dd("/dev/urandom", bytes) + program{"of=" + path};
}

result<pid_t> spawn(const program& argv, int output_fd, int errors_fd) {
  static const int null = ::open("/dev/null", O_RDWR | O_CLOEXEC);
  std::vector<char*> words;
  for (const std::string& word : argv) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, null, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output_fd >= 0 ? output_fd : null, STDOUT_FILENO);
  if (errors_fd >= 0) ::posix_spawn_file_actions_adddup2(&actions, errors_fd, STDERR_FILENO);
  pid_t child = 0;
  const int problem = ::posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) return failure(os::system_error(problem, "start " + argv[0]));
  return child;
}

result<> wait_for(pid_t child, const std::string& name) {
  int status = 0;
  SPACE_SYS(::waitpid(child, &status, 0), "wait for ", name);
  if (status == 0) return {};
  if (WIFSIGNALED(status)) return fail(code::INTERNAL, name, " died of signal ", WTERMSIG(status));
  return fail(code::INTERNAL, name, " exited with ", WEXITSTATUS(status));
}

result<> run(const program& argv) { return wait_for(SPACE_TRY(spawn(argv)), argv[0]); }

result<std::string> output_of(const program& argv) {
  os::pipe_ends pipe = SPACE_TRY(os::make_pipe());
  const pid_t child = SPACE_TRY(spawn(argv, pipe.write.get()));
  pipe.write.reset();
  const std::string output = SPACE_TRY(os::read_all(pipe.read.get(), mebibyte));
  SPACE_TRY(wait_for(child, argv[0]));
  return std::string(trim(output));
}

result<> run_and_drain(const program& argv, uint64_t expected_bytes) {
  os::pipe_ends pipe = SPACE_TRY(os::make_pipe());
  const pid_t child = SPACE_TRY(spawn(argv, pipe.write.get()));
  pipe.write.reset();
  std::vector<char> buffer(mebibyte);
  uint64_t total = 0;
  while (const ssize_t count =
             SPACE_SYS(::read(pipe.read.get(), buffer.data(), buffer.size()), "read a pipe")) {
    total += count;
  }
  SPACE_TRY(wait_for(child, argv[0]));
  if (total == expected_bytes) return {};
  return fail(code::INTERNAL, argv[0], " wrote ", total, " bytes, not ", expected_bytes);
}

}  // namespace space::bench
