#pragma once

#include <deque>
#include <string>
#include <unordered_set>

#include "runtime/os/poll_set.hpp"

namespace space::guest {

/// The tokens of commands whose records have gone. A client may retry much later, as when it was
/// stopped or its host slept, so the newest are kept however old they are.
class spent_tokens {
 public:
  void add(const std::string& token, os::clock::time_point now) {
    if (!token.empty() && digests_.insert(digest_of(token)).second)
      in_order_.push_back({digest_of(token), now});
  }

  bool contains(const std::string& token) const {
    return !token.empty() && digests_.contains(digest_of(token));
  }

  void forget_old(os::poll_set& waits, os::clock::time_point now) {
    while (in_order_.size() > always_kept) {
      const auto due = in_order_.front().since + memory;
      if (now < due && in_order_.size() <= most_kept) return waits.wake_by(due);
      digests_.erase(in_order_.front().digest);
      in_order_.pop_front();
    }
  }

 private:
  static constexpr size_t always_kept = 4096;
  static constexpr size_t most_kept = 250'000;
  static constexpr auto memory = std::chrono::minutes(5);

  struct entry {
    size_t digest;
    os::clock::time_point since;
  };

  static size_t digest_of(const std::string& token) { return std::hash<std::string>()(token); }

  std::unordered_set<size_t> digests_;
  std::deque<entry> in_order_;
};

}  // namespace space::guest
