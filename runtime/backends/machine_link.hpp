#pragma once

#include <future>
#include <mutex>
#include <thread>

#include "messages/machine.pb.h"
#include "runtime/backends/vmm.hpp"
#include "runtime/os/tunnels.hpp"

namespace space {

/// The last that a VMM and its kernel have printed. Any thread may call.
class console_tail {
 public:
  explicit console_tail(os::unique_fd pipe) : pipe_(std::move(pipe)) {}

  /// Empties the pipe. Returns the line that best explains a failure, or nothing.
  std::string read();

 private:
  std::mutex mutex_;
  os::unique_fd pipe_;
  std::string text_;
};

/// One connection to space-machine, which is not trusted, served by a thread of its own. Any thread
/// may call.
class machine_link {
 public:
  /// The machine reports every second, though not while it flushes its disk or `is_fenced`.
  machine_link(vmm::channel to, std::shared_ptr<console_tail> console,
               std::chrono::milliseconds silence_limit, std::function<bool()> is_fenced);
  ~machine_link();
  machine_link(const machine_link&) = delete;
  machine_link& operator=(const machine_link&) = delete;

  /// Its stream is a tunnel to `socket`, if one is given. Ends when the stream does.
  std::future<result<pb::MachineReply>> open(pb::MachineRequest request, os::unique_fd socket = {});

  /// Waits for the answer. If none comes, the link ends.
  result<pb::MachineReply> call(pb::MachineRequest request);

  pb::Usage usage() const;

  /// Why it has ended, if it has.
  std::optional<error> problem() const;

 private:
  struct order {
    pb::MachineRequest request;
    os::unique_fd socket;
    std::promise<result<pb::MachineReply>> answer;
  };

  result<> serve(vmm::channel to);
  result<> start_orders(os::link& carrier, os::tunnels& sockets);
  result<> receive(os::link& carrier, os::tunnels& sockets);
  void end(const error& cause);

  std::shared_ptr<console_tail> console_;
  const std::chrono::milliseconds silence_limit_;
  const std::function<bool()> is_fenced_;
  std::atomic<uint64_t> fenced_moments_ = 0;
  os::unique_fd doorbell_;
  std::map<uint32_t, order> under_way_;  // Only on its thread, as are the next three.
  bool is_working_ = false;              // It has spoken since it was asked.
  uint32_t watching_ = 0;
  os::clock::time_point last_heard_;

  mutable std::mutex mutex_;
  std::vector<order> orders_;
  pb::Usage usage_;
  std::optional<error> problem_;
  std::optional<error> stop_for_;

  std::thread thread_;
};

}  // namespace space
