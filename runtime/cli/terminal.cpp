#include "runtime/cli/terminal.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

namespace space::cli {
namespace {

termios original_mode;  // Static, for the signal handler.

void restore_mode() {
  if (!in_background()) ::tcsetattr(STDIN_FILENO, TCSANOW, &original_mode);
}

void restore_mode_and_die(int signal) {
  restore_mode();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

pb::Terminal terminal_size() {
  winsize size{.ws_row = 24, .ws_col = 80};
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize found{};
    if (::ioctl(fd, TIOCGWINSZ, &found) == 0 && found.ws_row > 0 && found.ws_col > 0) {
      size = found;
      break;
    }
  }
  pb::Terminal terminal;
  terminal.set_rows(size.ws_row);
  terminal.set_columns(size.ws_col);
  return terminal;
}

bool stdin_is_null() {
  struct stat status{};
  return ::fstat(STDIN_FILENO, &status) != 0 ||
         (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3));
}

bool in_background() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

void raw_mode::enter() {
  if (active_ || in_background() || ::tcgetattr(STDIN_FILENO, &original_mode) != 0) return;
  // The other signals that would end us are forwarded to the command.
  for (const int fatal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGIO, SIGPROF, SIGPWR, SIGSEGV, SIGSYS,
                          SIGTRAP, SIGVTALRM, SIGXCPU, SIGXFSZ}) {
    std::signal(fatal, restore_mode_and_die);
  }
  termios raw = original_mode;
  ::cfmakeraw(&raw);
  active_ = ::tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

void raw_mode::leave() {
  if (std::exchange(active_, false)) restore_mode();
}

}  // namespace space::cli
