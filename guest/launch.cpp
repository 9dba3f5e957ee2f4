#include "guest/launch.hpp"

#include <grp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <map>

#include "guest/account.hpp"
#include "messages/guest_contract.hpp"
#include "messages/trust_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

using environment = std::map<std::string, std::string, std::less<>>;

/// All that the child needs, made before the fork.
struct launch_plan {
  account user;
  std::string workdir_name;
  os::unique_fd workdir;
  std::vector<std::string> arguments;
  std::vector<std::string> variables;
  std::vector<std::string> candidates;  // Where the program may be.
};

enum class step { none, prepare, enter_workdir, exec };

struct child_failure {
  step failed = step::none;
  int number = 0;
};

environment environment_for(const pb::Exec& request, const account& user) {
  environment variables{{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                        {"HOME", user.home},
                        {"LANG", "C.UTF-8"}};
  if (!user.name.empty()) variables["USER"] = variables["LOGNAME"] = user.name;
  if (request.has_terminal()) variables["TERM"] = "xterm-256color";
  if (::access(trust::authority_path, F_OK) == 0)
    variables.insert(trust::variables.begin(), trust::variables.end());
  for (const pb::Defaults* layer : {&request.session_defaults(), &request.settings()}) {
    for (const std::string& entry : layer->env()) {
      const size_t equals = entry.find('=');
      variables[entry.substr(0, equals)] = entry.substr(equals + 1);
    }
  }
  return variables;
}

result<os::unique_fd> open_workdir(const std::string& path) {
  // A magic link could lead to one of the shepherd's own descriptors (CVE-2024-21626).
  return os::open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_MAGICLINKS);
}

result<> choose_workdir(const pb::Exec& request, launch_plan& plan) {
  const auto of_session = std::filesystem::path("/") / request.session_defaults().workdir();
  const std::string& asked = request.settings().workdir();
  plan.workdir_name = asked.empty() ? of_session : of_session / plan.user.with_home(asked);
  auto opened = open_workdir(plan.workdir_name);
  if (!opened && opened.error().system_error == ENOENT) {
    std::ignore = make_folders(of_session, plan.user);
    opened = open_workdir(plan.workdir_name);
  }
  if (!opened && (request.has_transfer() || asked == "~")) opened = open_workdir("/");
  if (!opened) {
    return failure(os::system_error(opened.error().system_error,
                                    "the working directory " + in_quotes(plan.workdir_name)));
  }
  plan.workdir = std::move(*opened);
  return {};
}

std::vector<std::string> candidates_for(const std::string& program, std::string_view path) {
  if (program.empty() || program.find('/') != std::string::npos) return {program};
  std::vector<std::string> candidates;
  for (const std::string_view folder : split(path, ":")) {
    candidates.push_back(concat(folder, '/', program));
  }
  return candidates;
}

result<std::string> role_for(const pb::Transfer& transfer) {
  switch (transfer.direction()) {
    case pb::Transfer::UPLOAD:
      return "upload";
    case pb::Transfer::DOWNLOAD:
      return "download";
    case pb::Transfer::CONNECT:
      return "connect";
    case pb::Transfer::FILES:
      return "files";
    default:
      return fail(code::UNSUPPORTED, "this sandbox does not know that kind of transfer");
  }
}

result<launch_plan> plan_for(const pb::Exec& request) {
  launch_plan plan;
  const std::string& user = request.settings().user();
  plan.user = SPACE_TRY(find_account(user.empty() ? request.session_defaults().user() : user));
  SPACE_TRY(choose_workdir(request, plan));
  if (request.has_transfer()) {
    const pb::Transfer& transfer = request.transfer();
    plan.arguments = {guest_contract::path, SPACE_TRY(role_for(transfer))};
    plan.arguments.insert(plan.arguments.end(), transfer.arguments().begin(),
                          transfer.arguments().end());
    plan.variables = {concat("SPACE_OWNER=", plan.user.uid, ':', plan.user.gid)};
    plan.candidates = {guest_contract::path};
    plan.user = {};
    return plan;
  }
  environment variables = environment_for(request, plan.user);
  for (const auto& [name, value] : variables) plan.variables.push_back(concat(name, '=', value));
  plan.arguments.assign(request.argv().begin(), request.argv().end());
  plan.candidates = candidates_for(plan.arguments.front(), variables["PATH"]);
  return plan;
}

/// With one spare slot in front, for the shell that runs a script which has no #! line.
std::vector<const char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers{"/bin/sh"};
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

bool become(const account& user, const standard_fds& fds, bool has_terminal) {
  sigset_t nothing;
  ::sigemptyset(&nothing);
  for (int target = 0; target < 3; ++target) {
    // So that the user can open /dev/stdout and /dev/tty.
    if (user.uid != 0 && ::fchown(fds[target], user.uid, -1) != 0) return false;
    if (::dup2(fds[target], target) < 0) return false;
  }
  return ::setsid() >= 0 && (!has_terminal || ::ioctl(0, TIOCSCTTY, 0) == 0) &&
         ::setgroups(user.groups.size(), user.groups.data()) == 0 &&
         ::setresgid(user.gid, user.gid, user.gid) == 0 &&
         ::setresuid(user.uid, user.uid, user.uid) == 0 &&
         ::sigprocmask(SIG_SETMASK, &nothing, nullptr) == 0;
}

/// Searches as execvp does, but along the command's own PATH. Returns why no candidate ran.
int exec_first(const launch_plan& plan, const char** arguments, const char** variables) {
  const auto exec = [&](const char* path, const char** argv) {
    ::execve(path, const_cast<char**>(argv), const_cast<char**>(variables + 1));
  };
  int cause = ENOENT;
  for (const std::string& candidate : plan.candidates) {
    exec(candidate.c_str(), arguments + 1);
    if (errno == ENOEXEC) {
      arguments[1] = candidate.c_str();
      exec(arguments[0], arguments);
      return ENOEXEC;
    }
    if (errno == EACCES) {
      // A folder on the PATH that this user cannot search holds nothing for them.
      if (plan.candidates.size() == 1 || ::access(candidate.c_str(), F_OK) == 0) cause = EACCES;
    } else if (errno != ENOENT && errno != ENOTDIR) {
      return errno;
    }
  }
  return cause;
}

pb::Exit explain(const launch_plan& plan, child_failure problem) {
  const auto because = [&](const std::string& subject) {
    return os::system_error(problem.number, subject).message;
  };
  if (problem.failed == step::prepare) return not_started(because("prepare the process"));
  if (problem.failed == step::enter_workdir) {
    return not_started(because("the working directory " + in_quotes(plan.workdir_name)));
  }
  const std::string program = in_quotes(plan.arguments.front());
  pb::Exit exit;
  exit.set_reason(problem.number == ENOENT ? pb::Exit::NOT_FOUND : pb::Exit::NOT_EXECUTABLE);
  exit.set_status(problem.number == ENOENT ? 127 : 126);
  exit.set_message(problem.number == ENOENT ? program + ": command not found" : because(program));
  for (const std::string& candidate : plan.candidates) {
    if (problem.number == ENOENT &&
        ::faccessat(plan.workdir.get(), candidate.c_str(), F_OK, 0) == 0) {
      exit.set_message(program +
                       ": its interpreter is not found (check its #! line, also for CRLF)");
    }
  }
  return exit;
}

/// The child borrows this process's memory until it execs, which saves copying page tables.
[[gnu::noinline]] pid_t run_child(const std::function<void()>& body) {
  const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions): posix_spawn cannot set a user.
  if (pid == 0) {
    body();
    ::_exit(127);
  }
  return pid;
}

}  // namespace

void warm_up() {
  pb::Exec request;
  request.add_argv(".");  // Each folder of the PATH.
  if (const auto plan = plan_for(request)) {
    for (const std::string& path : plan->candidates) os::exists(AT_FDCWD, path);
  }
  for (const char* path : {"/etc/ld.so.cache", "/etc/ld.so.preload", "/lib64/ld-linux-x86-64.so.2",
                           "/lib/x86_64-linux-gnu/libc.so.6"}) {
    std::ignore = ::access(path, F_OK);
  }
}

pb::Exit not_started(const std::string& why) {
  pb::Exit exit;
  exit.set_reason(pb::Exit::NOT_STARTED);
  exit.set_status(125);
  exit.set_message(why);
  return exit;
}

tl::expected<pid_t, pb::Exit> launch(const pb::Exec& request, const standard_fds& fds,
                                     const std::function<void()>& announce) {
  const auto plan = plan_for(request);
  if (!plan) return tl::unexpected(not_started(plan.error().message));
  auto arguments = pointers_to(plan->arguments);
  auto variables = pointers_to(plan->variables);

  child_failure problem;
  const pid_t pid = run_child([&] {
    if (!become(plan->user, fds, request.has_terminal())) {
      problem = {step::prepare, errno};
    } else if (::fchdir(plan->workdir.get()) != 0) {
      problem = {step::enter_workdir, errno};
    } else {
      announce();
      problem = {step::exec, exec_first(*plan, arguments.data(), variables.data())};
    }
  });
  if (pid < 0) {
    return tl::unexpected(not_started(errno == EAGAIN
                                          ? "the sandbox is at its limit of processes"
                                          : os::system_error(errno, "create a process").message));
  }
  if (problem.failed == step::none) return pid;
  ::waitpid(pid, nullptr, 0);
  return tl::unexpected(explain(*plan, problem));
}

}  // namespace space::guest
