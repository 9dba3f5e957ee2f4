#include "runtime/launcher/launcher.hpp"

#include <linux/securebits.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>

#include "messages/frame.hpp"
#include "runtime/launcher/diversion.hpp"
#include "runtime/launcher/lane.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"

namespace space::launcher {
namespace {

result<host> set_up(const settings& with, const cgroup_tree& cgroups) {
  ::prctl(PR_SET_NAME, "space-launcher");
  ::clearenv();
  ::setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
  // A signal to the whole process group is for spaced, which then needs us to clean up.
  for (const int signal : {SIGPIPE, SIGINT, SIGTERM, SIGHUP})
    std::ignore = std::signal(signal, SIG_IGN);
  SPACE_SYS(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities");
  host here{with.first_id,
            cgroups,
            SPACE_TRY(storage::pool::open(with.state_folder, with.headroom_bytes)),
            plan_confinement(),
            SPACE_TRY(os::open_at(AT_FDCWD, "/proc/self/ns/net", O_RDONLY)),
            SPACE_TRY(os::open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY)),
            with.paths};
  SPACE_TRY(staging::enter(here.files, cgroups, with.guest_binary));
  return here;
}

/// Runs until spaced closes `control`.
void keep_headroom(const storage::pool& files, int control) {
  constexpr int interval_ms = 250;
  constexpr int checks_per_shrink = 240;
  std::string last_problem;
  pollfd closed{control, POLLRDHUP, 0};
  for (int check = 1; ::poll(&closed, 1, interval_ms) <= 0;
       check = (check + 1) % checks_per_shrink) {
    const auto kept = files.keep_headroom(check == 0);
    const std::string problem = kept ? "" : kept.error().message;
    if (std::exchange(last_problem, problem) != problem && !kept) {
      log::warning("cannot resize the pool", {{"cause", problem}});
    }
  }
}

void in_child(const char* name, const std::function<void()>& work) {
  if (::fork() != 0) return;
  ::prctl(PR_SET_NAME, name);
  work();
  ::_exit(0);
}

/// Each packet brings a socket for a new lane. True if spaced ends with a packet that has none.
bool open_lanes(const host& here, int control) {
  while (const auto order = os::receive_packet(control)) {
    if (order->descriptors.empty()) return true;
    in_child("space-lane", [&] {
      ::close(control);
      std::ignore = serve_lane(here, order->descriptors[0].get());
    });
  }
  return false;
}

/// The next spaced waits for us, and a lane may be waiting for a sandbox that the fence has frozen.
/// Those may run meanwhile, since without spaced they reach nothing.
void await_lanes(const cgroup_tree& cgroups) {
  constexpr int patience_ms = 500;
  const std::string all;
  bool has_thawed = false;
  for (int waited_ms = 0; ::waitpid(-1, nullptr, WNOHANG) >= 0; ++waited_ms) {
    if (waited_ms > patience_ms && cgroups.is_told_to_freeze(all))
      has_thawed |= cgroups.freeze(all, false).has_value();
    ::poll(nullptr, 0, 1);
  }
  if (has_thawed) std::ignore = cgroups.freeze(all, true);
}

[[noreturn]] void launcher_main(const settings& with, const cgroup_tree& cgroups, int control) {
  const auto here = set_up(with, cgroups);
  std::ignore =
      os::send_packet(control, (here ? done_reply() : to_reply(here.error())).SerializeAsString());
  if (here) {
    std::ignore = std::signal(SIGCHLD, SIG_IGN);  // So that the kernel reaps lanes and guests.
    in_child("space-storage", [&] {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // spaced sees our death only once `control` is closed.
      keep_headroom(here->files, control);
    });
    const bool orderly = open_lanes(*here, control);
    await_lanes(cgroups);
    if (!orderly) ::_exit(0);  // The next spaced may already be using the cgroups.
  }
  cgroups.remove_if_empty();
  ::_exit(0);
}

}  // namespace

result<std::unique_ptr<handle>> handle::start(const settings& with, const cgroup_tree& cgroups,
                                              int only_ours) {
  os::socket_pair control = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  const pid_t pid = SPACE_SYS(::fork(), "start the launcher");
  if (pid == 0) {
    ::close(only_ours);
    control.ours.reset();
    launcher_main(with, cgroups, control.theirs.get());
  }
  control.theirs.reset();
  auto started = std::make_unique<handle>(pid, std::move(control.ours));
  const auto word = os::receive_packet(started->control_.get());
  if (!word) return within(word.error(), "start the launcher");
  const auto reply = SPACE_TRY(parse<pb::Reply>(word->data));
  if (reply.has_error()) return failure(to_error(reply.error()));
  return started;
}

handle::~handle() {
  idle_lanes_.clear();
  std::ignore = os::send_packet(control_.get(), "");
  control_.reset();
  ::waitpid(pid_, nullptr, 0);
}

result<os::unique_fd> handle::take_lane() {
  const std::lock_guard lock(mutex_);
  while (!idle_lanes_.empty()) {
    os::unique_fd lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
    pollfd died{lane.get(), POLLIN, 0};
    if (::poll(&died, 1, 0) == 0) return lane;
  }
  os::socket_pair lane = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  SPACE_TRY(os::send_packet(control_.get(), "", std::array{lane.theirs.get()}));
  return std::move(lane.ours);
}

result<handle::answer> handle::call(const pb::LauncherRequest& request, int descriptor) {
  os::unique_fd lane = SPACE_TRY(take_lane());
  const std::array attached{descriptor};
  SPACE_TRY(os::send_packet(lane.get(), request.SerializeAsString(),
                            std::span(attached).first(descriptor >= 0 ? 1 : 0)));
  auto received = os::receive_packet(lane.get());
  if (!received)
    return fail(code::INTERNAL, "the launcher did not answer: ", received.error().message);
  {
    const std::lock_guard lock(mutex_);
    idle_lanes_.push_back(std::move(lane));
  }
  answer got{SPACE_TRY(parse<pb::LauncherReply>(received->data)), {}};
  if (got.reply.has_error()) return failure(to_error(got.reply.error()));
  if (!received->descriptors.empty()) got.socket = std::move(received->descriptors[0]);
  return got;
}

}  // namespace space::launcher
