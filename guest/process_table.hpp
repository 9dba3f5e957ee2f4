#pragma once

#include <map>

#include "guest/process.hpp"
#include "guest/spent_tokens.hpp"

namespace space::guest {

/// Every command of the sandbox, running or recently finished. It reaps the guest's children.
class process_table {
 public:
  /// SIGCHLD must be blocked, and `child_signals` a signalfd for it.
  process_table(shepherd_pool shepherds, os::unique_fd child_signals);

  /// Refuses a token that a forgotten command had.
  result<std::shared_ptr<process>> start(pb::Exec request);

  result<std::shared_ptr<process>> find(uint64_t id) const;
  std::shared_ptr<process> find_token(const std::string& token) const;
  pb::ProcessList list() const;

  void advance(os::poll_set& waits);

 private:
  void reap();
  void forget_old(os::poll_set& waits, os::clock::time_point now);
  void bound_logs();

  shepherd_pool shepherds_;
  os::unique_fd child_signals_;
  std::map<uint64_t, std::shared_ptr<process>> processes_;
  std::vector<std::shared_ptr<process>> live_;  // Those with something left to wait for.
  std::deque<uint64_t> finished_foreground_;    // Oldest first, as is the next.
  std::deque<uint64_t> finished_background_;
  std::map<std::string, uint64_t> tokens_;
  spent_tokens spent_;
  uint64_t last_id_ = 0;
  size_t finished_log_bytes_ = 0;
};

}  // namespace space::guest
