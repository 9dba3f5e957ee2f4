#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace space::cli {

/// Collects the signals that are meant for a command, while it lives. There can be only one.
///
/// A signal interrupts whatever call is blocking. One that comes just before such a call would be
/// missed, so each also starts a timer that goes on interrupting until `take`. That needs neither
/// a thread nor O_NONBLOCK on descriptors that other processes share.
class signal_inbox {
 public:
  signal_inbox();
  signal_inbox(const signal_inbox&) = delete;
  signal_inbox& operator=(const signal_inbox&) = delete;
  ~signal_inbox();

  /// The signals that came since the last call. Stops the timer.
  static std::vector<int> take();

  /// Starts the timer: no call blocks for long until the next `take`.
  static void wake_soon();

  /// Takes SIGTSTP's usual action, and returns when the process is continued.
  static void suspend_process();

  /// Whether Ctrl-C was typed, rather than SIGINT sent.
  static bool keyboard_interrupted();

 private:
  void install(int signal, const struct sigaction& action);

  std::vector<std::pair<int, struct sigaction>> previous_;
};

}  // namespace space::cli
