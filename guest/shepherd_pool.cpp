#include "guest/shepherd_pool.hpp"

#include "guest/process_tree.hpp"

namespace space::guest {

result<std::unique_ptr<shepherd>> shepherd_pool::take() {
  if (idle_.empty()) {
    idle_.push_back(SPACE_TRY(shepherd::spawn(cgroup_files_)));
    living_.insert(idle_.back()->pid());
  }
  auto taken = std::move(idle_.back());
  idle_.pop_back();
  return taken;
}

void shepherd_pool::give_back(std::unique_ptr<shepherd> idle) {
  constexpr size_t max_idle = 4;
  if (idle_.size() < max_idle) idle_.push_back(std::move(idle));
}

void shepherd_pool::on_reaped(pid_t pid) {
  living_.erase(pid);
  std::erase_if(idle_, [pid](const auto& idle) { return idle->pid() == pid; });
}

std::vector<pid_t> shepherd_pool::strays() const {
  std::vector<pid_t> children = children_of(::getpid());
  std::erase_if(children, [this](pid_t child) { return is_shepherd(child); });
  return children;
}

}  // namespace space::guest
