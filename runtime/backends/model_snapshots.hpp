#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "messages/result.hpp"

namespace space {

/// Snapshots that a template's new sandboxes start from, each made on first use. The store does not
/// know of them, so each spaced makes its own, with the guest of its time. Any thread may call.
class model_snapshots {
 public:
  using maker = std::function<result<>(const std::string& snapshot)>;

  /// Blocks, also while another makes it.
  result<std::string> find_or_make(const std::string& template_digest, const std::string& kind,
                                   const maker& make);

  /// Returns those that the caller is to delete.
  std::vector<std::string> forget(const std::string& template_digest);

  /// Whether this process named it. The rest are left over from another.
  static bool is_ours(const std::string& snapshot);

 private:
  struct model {
    std::mutex making;
    std::string snapshot;
  };

  std::mutex mutex_;
  std::map<std::string, std::map<std::string, std::shared_ptr<model>>> models_;
};

}  // namespace space
