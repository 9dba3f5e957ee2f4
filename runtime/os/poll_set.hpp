#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <vector>

namespace space::os {

using clock = std::chrono::steady_clock;

/// What one turn of a loop waits for. It holds no kernel state, so it needs no care
/// across a fork or a checkpoint.
class poll_set {
 public:
  /// An earlier handler of the same turn may have closed `fd`, so a handler checks its own state.
  void watch(int fd, short events, std::function<void()> handler) {
    fds_.push_back({fd, events, 0});
    handlers_.push_back(std::move(handler));
  }

  void wake_by(clock::time_point time) { wake_ = std::min(time, wake_.value_or(time)); }

  void wait_and_handle() {
    int timeout_ms = -1;
    if (wake_) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*wake_ - clock::now());
      timeout_ms = static_cast<int>(std::clamp<int64_t>(left.count(), 0, 3'600'000));
    }
    if (::poll(fds_.data(), fds_.size(), timeout_ms) > 0) {
      for (size_t index = 0; index < fds_.size(); ++index) {
        if (fds_[index].revents != 0) handlers_[index]();
      }
    }
    fds_.clear();
    handlers_.clear();
    wake_.reset();
  }

 private:
  std::vector<pollfd> fds_;
  std::vector<std::function<void()>> handlers_;
  std::optional<clock::time_point> wake_;
};

}  // namespace space::os
