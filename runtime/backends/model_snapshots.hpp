#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "messages/result.hpp"

namespace space {

/// Snapshots that a template's new sandboxes start from, each made on first use. The store does not
/// know of them, so each spaced makes its own, with the guest of its time. Any thread may call.
class model_snapshots {
 public:
  using action = std::function<result<>(const std::string& snapshot)>;

  explicit model_snapshots(action erase) : erase_(std::move(erase)) {}

  /// Calls `use` with one, which is not deleted meanwhile. One that it fails on is made anew for
  /// the next caller. Blocks, also while another makes it.
  result<> with(const std::string& template_digest, const std::string& kind, const action& make,
                const action& use);

  /// Waits for no one: the last user of each deletes it.
  void forget(const std::string& template_digest);

  /// Whether this process named it. The rest are left over from another.
  static bool is_ours(const std::string& snapshot);

 private:
  struct model {
    explicit model(action eraser) : erase(std::move(eraser)) {}
    ~model();
    model(const model&) = delete;
    model& operator=(const model&) = delete;

    const action erase;
    std::mutex making;
    result<std::string> snapshot;
    std::chrono::steady_clock::time_point retry_at;
  };

  const action erase_;
  std::mutex mutex_;
  std::map<std::string, std::map<std::string, std::shared_ptr<model>>> models_;
};

}  // namespace space
