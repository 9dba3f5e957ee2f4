#pragma once

#include <map>
#include <mutex>

#include "runtime/os/fd.hpp"

namespace space::e2b {

/// Bounds the connections. One that waits for a request makes room for newer ones of its kind, and
/// one that is at work counts against its party. Any thread may call.
class roster {
 public:
  /// One connection, which begins as a stranger's.
  class seat {
   public:
    seat(roster& all, os::unique_fd socket, const std::string& origin);
    ~seat();
    seat(const seat&) = delete;
    seat& operator=(const seat&) = delete;

    int socket() const { return socket_.get(); }

    result<> work_for(const std::string& party);
    bool is_at_work() const { return !party_.empty(); }
    void rest();

   private:
    void stand_up();

    roster& all_;
    os::unique_fd socket_;
    uint64_t ticket_ = 0;
    std::string party_;
  };

 private:
  struct waiter {
    int socket;
    std::string origin;  // For one that has been at work, its party.
  };
  using queue = std::map<uint64_t, waiter>;  // By ticket, and so oldest first.

  uint64_t join(queue& line, waiter added, size_t most);

  std::mutex mutex_;
  uint64_t last_ticket_ = 0;
  queue strangers_;
  queue resting_;
  std::map<std::string, size_t> at_work_;
  size_t all_at_work_ = 0;
};

}  // namespace space::e2b
