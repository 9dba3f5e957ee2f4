#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace space::cli {

/// One line on stderr, drawn only on a terminal and only once the work has taken a while.
class progress_bar {
 public:
  explicit progress_bar(std::string action);
  progress_bar(const progress_bar&) = delete;
  progress_bar& operator=(const progress_bar&) = delete;
  ~progress_bar() { erase(); }

  /// `total_bytes` is zero if it is not known.
  void update(uint64_t done_bytes, uint64_t total_bytes);

  /// `update` as a callback, which must not outlive the bar.
  std::function<void(uint64_t, uint64_t)> updater() {
    return [this](uint64_t done, uint64_t total) { update(done, total); };
  }

  /// Makes room for another line. The next update draws the bar again.
  void erase();

 private:
  using clock = std::chrono::steady_clock;

  std::string action_;
  bool on_terminal_;
  bool drawn_ = false;
  clock::time_point started_ = clock::now();
  clock::time_point next_draw_;
};

}  // namespace space::cli
