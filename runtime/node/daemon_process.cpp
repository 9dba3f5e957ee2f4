#include "runtime/node/daemon_process.hpp"

#include <grp.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {

result<> start_clean() {
  ::close_range(STDERR_FILENO + 1, ~0U, 0);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fd == STDIN_FILENO) ::close(fd);
    if (::fcntl(fd, F_GETFD) < 0) SPACE_SYS(::open("/dev/null", O_RDWR), "open /dev/null");
  }
  for (int signal = 1; signal < NSIG; ++signal) std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  sigset_t nothing;
  ::sigemptyset(&nothing);
  ::sigprocmask(SIG_SETMASK, &nothing, nullptr);
  ::umask(022);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  SPACE_SYS(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit of open files");
  return {};
}

result<state_folder> state_folder::open(const std::string& path) {
  std::error_code problem;
  std::filesystem::create_directories(path, problem);
  state_folder state;
  if (!problem) state.path = std::filesystem::canonical(path, problem);
  if (problem) return failure(os::system_error(problem.value(), "the state folder " + path));
  state.folder = SPACE_TRY(os::open_at(AT_FDCWD, state.path, O_RDONLY | O_DIRECTORY));

  struct stat status{};
  SPACE_SYS(::fstat(state.folder.get(), &status), "inspect ", state.path);
  if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(code::DENIED, "the state folder ", state.path, " must be ",
                ::geteuid() == 0 ? "root's" : "yours",
                " and writable by no one else, since what is in it is trusted");
  }

  state.lock = SPACE_TRY(os::open_at(state.folder.get(), "lock", O_RDONLY | O_CREAT, 0600));
  constexpr int max_attempts = 100;  // One that was just killed takes a moment to let go.
  for (int attempt = 1; ::flock(state.lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (attempt == max_attempts) return fail(code::EXISTS, "another spaced is using ", state.path);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  ::unlink(state.socket_path().c_str());
  return state;
}

result<std::string> state_folder::private_folder() const {
  SPACE_TRY(os::make_folder(folder.get(), "daemon", 0700));
  return path + "/daemon";
}

result<os::unique_fd> state_folder::listen() const {
  const std::string draft = path + "/space.new.";  // As long as the real name.
  ::unlink(draft.c_str());
  auto listener = SPACE_TRY(os::listen_on(draft, SOMAXCONN));
  SPACE_SYS(::chmod(draft.c_str(), 0666), "open up the socket");
  SPACE_SYS(::rename(draft.c_str(), socket_path().c_str()), "name the socket");
  return listener;
}

result<> drop_root(uid_t id) {
  SPACE_SYS(::chdir("/"), "leave the working directory");
  SPACE_SYS(::setgroups(0, nullptr), "drop groups");
  SPACE_SYS(::setresgid(id, id, id), "become group ", id);
  SPACE_SYS(::setresuid(id, id, id), "become user ", id);
  SPACE_SYS(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "renounce privileges");
  return {};
}

void announce_readiness() { ::sd_notify(0, "READY=1"); }

uint64_t host_memory(std::string_view key) {
  return table_value(os::read_file(AT_FDCWD, "/proc/meminfo").value_or(""), key).value_or(0) *
         kibibyte;
}

}  // namespace space
