#pragma once

#include "runtime/backends/backend_set.hpp"
#include "runtime/launcher/launcher.hpp"
#include "runtime/node/config.hpp"
#include "runtime/node/daemon_process.hpp"

namespace space {

/// The backends that this host can offer, and the launcher that all but Docker need.
class node_backends {
 public:
  node_backends() = default;
  ~node_backends();
  node_backends(const node_backends&) = delete;
  node_backends& operator=(const node_backends&) = delete;

  /// Fails if the user who started spaced can have none.
  static result<> check_user(config& settings);

  /// Also fits `settings` to the host. Call it before any thread starts, and before dropping root.
  static result<std::unique_ptr<node_backends>> open(config& settings, const state_folder& state,
                                                     const std::string& host_name);

  /// In place of `open`. Ends each microVM once its kernel has written what it has cached, which
  /// the host's own shutdown would lose.
  static result<> stop_machines(config& settings, const state_folder& state);

  /// Becomes readable if the launcher dies. Negative if there is none.
  int lifeline() const { return launcher_ ? launcher_->lifeline() : -1; }

  backend_set& all() { return all_; }
  template_store& templates() const { return *templates_; }

 private:
  void add_pooled(const config& settings, const launcher::host_paths& paths);
  result<> add_docker(const config& settings, const state_folder& state);

  launcher::cgroup_tree cgroups_;
  std::unique_ptr<launcher::handle> launcher_;
  backend_set all_;
  template_store* templates_ = nullptr;
};

}  // namespace space
