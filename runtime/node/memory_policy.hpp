// What a node does about its memory. Pure: readings and the time are passed in.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "messages/result.hpp"

namespace space {

class memory_policy {
 public:
  using time_point = std::chrono::steady_clock::time_point;
  using sizes = std::map<std::string, uint64_t>;  // Bytes in use, by session.

  explicit memory_policy(uint64_t budget);

  /// Reserves what this kind of work used last time, or refuses. The reservation is only for the
  /// first seconds, until the session's real use shows in the readings. It is never a limit.
  result<> admit(const std::string& session, const std::string& kind_of_work, uint64_t limit,
                 time_point now);

  void on_session_ended(const std::string& session, const std::string& kind_of_work, uint64_t peak);

  struct change {
    std::string session;
    bool frozen;
  };

  /// Whether that reading needs each session's size, which costs a few system calls for each.
  bool wants_sizes(uint64_t host_available, uint64_t used_by_sandboxes) const;

  /// `each` may be empty unless `wants_sizes`. When several frozen sessions have waited for each
  /// other in vain, the first is let through, so that its end can make room for the next.
  std::optional<change> on_reading(uint64_t host_available, uint64_t used_by_sandboxes, sizes each,
                                   time_point now);

  /// For a session that has been thawed by other means.
  void forget_frozen(const std::string& session) { std::erase(frozen_, session); }

  uint64_t used() const { return budget_ - std::min(available_, budget_); }
  bool is_tight() const { return available_ < budget_ / 2; }
  bool is_short() const { return available_ < reserve_; }

 private:
  struct reservation {
    std::string session;
    uint64_t bytes;
    time_point until;
  };

  uint64_t available_with(uint64_t host_available, uint64_t used_by_sandboxes) const;

  uint64_t budget_;
  uint64_t reserve_;
  uint64_t available_;
  std::deque<reservation> reservations_;
  std::map<std::string, uint64_t> peaks_;
  sizes last_sizes_;
  uint64_t used_at_last_sizes_ = 0;
  std::deque<std::string> frozen_;
  time_point last_change_;
  std::string let_through_;
};

}  // namespace space
