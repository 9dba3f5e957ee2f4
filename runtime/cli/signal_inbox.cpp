#include "runtime/cli/signal_inbox.hpp"

#include <atomic>
#include <bit>
#include <cerrno>
#include <ctime>

namespace space::cli {
namespace {

constexpr int timer_signal = SIGURG;  // Ignored by default, so a late one is harmless.
constexpr timespec timer_period{.tv_nsec = 50'000'000};

// Static, for the signal handler.
std::atomic<uint32_t> arrived;
std::atomic<bool> timer_running;
std::atomic<bool> typed_interrupt;
timer_t timer;

void note_signal(int signal, siginfo_t* details, void* /*context*/) {
  if (signal == timer_signal) return;
  const int saved_errno = errno;
  if (signal == SIGINT && details->si_code == SI_KERNEL) typed_interrupt = true;
  arrived |= 1U << signal;
  signal_inbox::wake_soon();
  errno = saved_errno;
}

struct sigaction plain_action(sighandler_t handler) {
  struct sigaction action{};
  action.sa_handler = handler;
  return action;
}

}  // namespace

signal_inbox::signal_inbox() {
  sigevent expiry{.sigev_signo = timer_signal, .sigev_notify = SIGEV_SIGNAL};
  ::timer_create(CLOCK_MONOTONIC, &expiry, &timer);

  struct sigaction noting{};
  noting.sa_sigaction = note_signal;
  noting.sa_flags = SA_SIGINFO;  // No SA_RESTART.
  for (const int signal : {timer_signal, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                           SIGALRM, SIGTSTP, SIGWINCH}) {
    install(signal, noting);
  }
  // A read from the background then fails, and does not stop us.
  install(SIGTTIN, plain_action(SIG_IGN));
}

signal_inbox::~signal_inbox() {
  for (const auto& [signal, action] : previous_) ::sigaction(signal, &action, nullptr);
  ::timer_delete(timer);
}

void signal_inbox::install(int signal, const struct sigaction& action) {
  struct sigaction previous{};
  ::sigaction(signal, &action, &previous);
  const bool under_nohup = signal == SIGHUP && previous.sa_handler == SIG_IGN;
  if (under_nohup) ::sigaction(signal, &previous, nullptr);
  previous_.emplace_back(signal, previous);
}

std::vector<int> signal_inbox::take() {
  if (timer_running.exchange(false)) {
    const itimerspec stopped{};
    ::timer_settime(timer, 0, &stopped, nullptr);
  }
  std::vector<int> signals;
  for (uint32_t bits = arrived.exchange(0); bits != 0; bits &= bits - 1) {
    signals.push_back(std::countr_zero(bits));
  }
  return signals;
}

void signal_inbox::wake_soon() {
  const itimerspec repeating{timer_period, timer_period};
  ::timer_settime(timer, 0, &repeating, nullptr);
  timer_running = true;
}

void signal_inbox::suspend_process() {
  const struct sigaction usual = plain_action(SIG_DFL);
  struct sigaction ours{};
  ::sigaction(SIGTSTP, &usual, &ours);
  std::raise(SIGTSTP);
  ::sigaction(SIGTSTP, &ours, nullptr);
}

bool signal_inbox::keyboard_interrupted() { return typed_interrupt; }

}  // namespace space::cli
