#pragma once

#include <set>
#include <vector>

#include "guest/shepherd.hpp"

namespace space::guest {

/// Keeps idle shepherds ready, and tells shepherds from the guest's other children.
class shepherd_pool {
 public:
  explicit shepherd_pool(std::vector<int> cgroup_files) : cgroup_files_(std::move(cgroup_files)) {}

  result<std::unique_ptr<shepherd>> take();
  void give_back(std::unique_ptr<shepherd> idle);

  bool is_shepherd(pid_t pid) const { return living_.contains(pid); }
  void on_reaped(pid_t pid);

  /// The children that killed shepherds left to the guest.
  std::vector<pid_t> strays() const;

 private:
  std::vector<int> cgroup_files_;
  std::vector<std::unique_ptr<shepherd>> idle_;
  std::set<pid_t> living_;
};

}  // namespace space::guest
