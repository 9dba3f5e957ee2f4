#include "runtime/launcher/criu.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <chrono>
#include <csignal>

#include "messages/frame.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/criu_log.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

// criu_plugin/namespace_owner.cpp, as a shared library.
asm(".pushsection .rodata\n"
    "criu_plugin_start: .incbin \"" SPACE_CRIU_PLUGIN
    "\"\n"
    "criu_plugin_end:\n"
    ".popsection");
extern "C" const char criu_plugin_start[], criu_plugin_end[];  // NOLINT(*-avoid-c-arrays)

namespace space::launcher {
namespace {

using namespace std::chrono_literals;

constexpr int socket_fd = 3;  // The files for restored processes follow it.
constexpr const char* log_name = "log";
constexpr const char* facts_name = "criu.kdat";
constexpr auto patience = 4min;  // Less than a session's request has.
constexpr size_t max_logged_bytes = 4096;

std::string mount_name(size_t index) { return concat("mount-", index); }

bool is_readable_within(int fd, std::chrono::milliseconds time) {
  pollfd readable{fd, POLLIN, 0};
  return ::poll(&readable, 1, static_cast<int>(time.count())) == 1;
}

result<> tell(int socket, const pb::criu::Request& request) {
  const std::string bytes = request.SerializeAsString();
  SPACE_SYS(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL), "write to CRIU");
  return {};
}

/// Leaves exactly these open across exec, numbered from 0.
result<> pass_on(std::vector<int> descriptors) {
  for (int& fd : descriptors)
    fd = SPACE_SYS(::fcntl(fd, F_DUPFD_CLOEXEC, os::first_reserved_fd), "copy a descriptor");
  int target = 0;
  for (const int fd : descriptors) SPACE_SYS(::dup2(fd, target++), "place a descriptor");
  SPACE_SYS(::close_range(target, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
  return {};
}

}  // namespace

result<criu_run> criu_run::prepare(const host& here, int images, uid_t owner) {
  if (here.paths.criu.empty()) return fail(code::UNSUPPORTED, "this node has no CRIU");
  criu_run made(here, owner);
  made.workshop_ = SPACE_TRY(os::new_mount("tmpfs", {"mode=755"}, MOUNT_ATTR_NOSUID));
  SPACE_TRY(made.add_folder("plugins"));
  SPACE_TRY(made.add_file("plugins/namespace-owner.so", {criu_plugin_start, criu_plugin_end}));
  // CRIU has tar compress /dev/shm, at a fiftieth of the speed at which it saves other memory.
  SPACE_TRY(made.add_folder("bin"));
  SPACE_TRY(made.add_file("bin/gzip", "#!/bin/sh\nexec cat\n", 0755));
  if (const std::string facts = here.files.processes().kernel_facts(); !facts.empty())
    SPACE_TRY(made.add_file(facts_name, facts));

  constexpr int only_errors = 1;
  made.options.set_images_dir_fd(images);
  made.options.set_work_dir_fd(made.workshop_.get());
  made.options.set_log_file(log_name);
  made.options.set_log_level(only_errors);
  made.options.set_notify_scripts(true);
  made.options.set_tcp_established(true);
  made.options.set_file_locks(true);
  // The launcher sets up cgroups and routes itself, as for any sandbox.
  made.options.set_manage_cgroups(false);
  made.options.set_empty_ns(CLONE_NEWNET);
  return made;
}

result<std::string> criu_run::add_file(const std::string& name, std::string_view contents,
                                       mode_t mode) const {
  const auto file = SPACE_TRY(os::open_at(workshop_.get(), name, O_WRONLY | O_CREAT, 0600));
  SPACE_TRY(os::write_all(file.get(), contents));
  SPACE_SYS(::fchmod(file.get(), mode), "set the mode of ", name);
  return path_of(name);
}

result<std::string> criu_run::add_folder(const std::string& name) const {
  SPACE_TRY(os::make_folder(workshop_.get(), name));
  SPACE_SYS(::fchmodat(workshop_.get(), name.c_str(), 0755, 0), "open up ", name);
  return path_of(name);
}

result<std::string> criu_run::add_link(const std::string& name, const std::string& target) const {
  SPACE_SYS(::symlinkat(target.c_str(), workshop_.get(), name.c_str()), "link ", name);
  return path_of(name);
}

result<std::string> criu_run::add_mount(os::unique_fd mount) {
  struct stat status{};
  SPACE_SYS(::fstat(mount.get(), &status), "inspect a mount");
  const std::string name = mount_name(mounts_.size());
  mounts_.push_back(std::move(mount));
  return S_ISDIR(status.st_mode) ? add_folder(name) : add_file(name, "");
}

// Under the key itself, CRIU would open the file anew with the sandbox's rights. Under the key as
// a path, which has lost its first character, it takes the descriptor as it is.
void criu_run::replace_file(const std::string& key, os::unique_fd file) {
  files_.push_back(std::move(file));
  pb::criu::InheritedFile& inherited = *options.add_inherit_fd();
  inherited.set_key(key.substr(1));
  inherited.set_fd(socket_fd + static_cast<int>(files_.size()));
}

result<> criu_run::become_criu(int socket) const {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  ::umask(022);
  SPACE_SYS(::setsid(), "leave the host's terminal");
  SPACE_SYS(::setns(here_->host_mounts.get(), CLONE_NEWNS), "see the host's files");
  SPACE_SYS(::unshare(CLONE_NEWNS), "create a mount namespace");
  SPACE_SYS(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  SPACE_TRY(os::attach_mount(workshop_.get(), SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH)).get(),
                             "run"));
  for (size_t index = 0; index < mounts_.size(); ++index)
    SPACE_TRY(os::attach_mount(mounts_[index].get(), workshop_.get(), mount_name(index)));
  if (!cgroup_doors_.empty()) {
    SPACE_TRY(pass_through(cgroup_doors_));
    SPACE_SYS(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  }

  std::vector<int> passed{SPACE_TRY(os::open_at(AT_FDCWD, "/dev/null", O_RDONLY)).release(),
                          STDERR_FILENO, STDERR_FILENO, socket};
  for (const os::unique_fd& file : files_) passed.push_back(file.get());
  SPACE_TRY(pass_on(passed));
  ::setenv("PATH", concat(path_of("bin"), ":/usr/sbin:/usr/bin:/sbin:/bin").c_str(), 1);
  ::setenv("CRIU_LIBS_DIR", path_of("plugins").c_str(), 1);
  ::setenv("SPACE_NAMESPACE_OWNER", concat(owner_).c_str(), 1);
  const char* program = here_->paths.criu.c_str();
  // Left to itself, CRIU obeys the host's /etc/criu, gives up seizing a large tree after 10 s, and
  // restores onto a processor that lacks instructions which the processes go on to use.
  ::execl(program, program, "swrk", concat(socket_fd).c_str(), "--no-default-config",
          "--timeout=60", "--cpu-cap=fpu,ins", nullptr);
  return os::fail_errno("run ", program);
}

/// A failure with no message is CRIU's own.
result<> criu_run::converse(int socket, const stage_handler& on_stage,
                            const std::function<void()>& meanwhile) const {
  const auto give_up_at = std::chrono::steady_clock::now() + patience;
  result<> ours;
  for (;;) {
    while (!is_readable_within(socket, meanwhile ? 10ms : 1s)) {
      if (std::chrono::steady_clock::now() > give_up_at)
        return fail(code::INTERNAL, "CRIU does not finish");
      if (meanwhile) meanwhile();
    }
    std::string bytes(8192, '\0');
    bytes.resize(std::max<ssize_t>(0, ::recv(socket, bytes.data(), bytes.size(), 0)));
    const auto response = SPACE_TRY(parse<pb::criu::Response>(bytes));
    if (!response.has_stage()) return !ours || response.success() ? ours : fail(code::INTERNAL);

    const result<> handled = on_stage(response.stage());
    if (ours) ours = handled;
    pb::criu::Request answer;
    answer.set_kind(pb::criu::NOTIFY);
    answer.set_notify_success(handled.has_value());
    SPACE_TRY(tell(socket, answer));
  }
}

result<> criu_run::run(pb::criu::Kind kind, const stage_handler& on_stage,
                       const std::function<void()>& meanwhile) {
  os::socket_pair sockets = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  pb::criu::Request request;
  request.set_kind(kind);
  *request.mutable_options() = options;
  SPACE_TRY(tell(sockets.ours.get(), request));
  const auto log_file =
      SPACE_TRY(os::open_at(workshop_.get(), log_name, O_WRONLY | O_CREAT | O_APPEND, 0600));
  const bool had_facts = os::exists(workshop_.get(), facts_name);

  const pid_t pid = SPACE_SYS(::fork(), "start CRIU");
  if (pid == 0) {
    ::dup2(log_file.get(), STDERR_FILENO);
    std::ignore = os::write_all(STDERR_FILENO, become_criu(sockets.theirs.get()).error().message);
    ::_exit(1);
  }
  const os::unique_fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  sockets.theirs.reset();
  result<> outcome = converse(sockets.ours.get(), on_stage, meanwhile);
  sockets.ours.reset();
  if (pidfd && !is_readable_within(pidfd.get(), 10s)) SPACE_TRY(kill_and_wait(pidfd.get()));
  mounts_.clear();

  if (outcome && !had_facts)
    here_->files.processes().keep_kernel_facts(
        os::read_file(workshop_.get(), facts_name).value_or(""));
  if (outcome || !outcome.error().message.empty()) return outcome;
  const std::string said = os::read_file(workshop_.get(), log_name).value_or("");
  log::warning("CRIU failed", {{"log", printable(said.substr(0, max_logged_bytes))}});
  return failure(explain_criu_log(said, kind == pb::criu::DUMP));
}

}  // namespace space::launcher
