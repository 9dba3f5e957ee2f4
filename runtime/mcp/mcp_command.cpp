// `space mcp` is two processes. The one that the client started only waits, so that the other can
// still tidy its sessions away when that one, or its whole process group, is killed.
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/cli/console.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/mcp/server.hpp"
#include "runtime/os/fd.hpp"

namespace space::cli {
namespace {

sigset_t signal_set(std::initializer_list<int> signals) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

exit_status await_server(pid_t server, const sigset_t& blocked) {
  for (;;) {
    if (SPACE_SYS(::sigwaitinfo(&blocked, nullptr), "wait for a signal") != SIGCHLD) {
      ::kill(server, SIGTERM);
    } else if (int status = 0; ::waitpid(server, &status, WNOHANG) == server) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : signal_status(WTERMSIG(status));
    }
  }
}

exit_status be_server(pid_t parent, mcp::workspace_plan plan) {
  ::setsid();
  SPACE_SYS(::prctl(PR_SET_PDEATHSIG, SIGTERM), "watch the parent process");
  if (::getppid() != parent) return 0;
  const sigset_t endings = signal_set({SIGHUP, SIGINT, SIGTERM});
  const os::unique_fd stop = SPACE_FD(::signalfd(-1, &endings, SFD_CLOEXEC), "watch for signals");

  mcp::workspace owned(std::move(plan));
  mcp::server server(owned);
  const result<> served = server.serve(stop.get());
  if (!served) say(served.error().message);
  const int status = owned.close();
  std::_Exit(served ? status : own_error_status);  // The server's threads are still there.
}

}  // namespace

exit_status mcp_main(const invocation& call) {
  command_line line(call, "[OPTIONS]",
                    "claude mcp add space -- space mcp\n"
                    "space mcp --copy .:/src -w /src --allow pypi.org --name agent --keep");
  mcp::workspace_plan plan;
  session_options session(line);
  line.flag("--keep", plan.keep, "Keep all its sessions and snapshots for good");
  SPACE_TRY(line.parse());
  plan.session = SPACE_TRY(session.request());
  plan.copies = SPACE_TRY(session.copies());

  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no child could be waited for.
  const sigset_t blocked = signal_set({SIGHUP, SIGINT, SIGTERM, SIGCHLD});
  ::sigprocmask(SIG_BLOCK, &blocked, nullptr);
  const pid_t parent = ::getpid();
  const pid_t server = SPACE_SYS(::fork(), "start the server");
  return server == 0 ? be_server(parent, std::move(plan)) : await_server(server, blocked);
}

}  // namespace space::cli
