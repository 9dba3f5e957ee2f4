#pragma once

#include <atomic>
#include <map>

#include "runtime/backends/docker_store.hpp"
#include "runtime/launcher/cgroups.hpp"
#include "runtime/os/confinement.hpp"

namespace space {

/// A container for each sandbox, in the engine's own storage. The engine is needed only to start,
/// freeze and snapshot it: the guest listens on a socket that the node has handed in.
class docker_backend : public backend, public template_store {
 public:
  /// Images of templates are made from `templates` on first use. If it is null, this keeps them.
  docker_backend(std::string socket_path, docker::engine::dialer dial, docker::doorways doors,
                 backend* templates);

  result<inventory> list() override { return engine_.list(); }
  result<os::unique_fd> start(const sandbox_plan& plan) override;
  result<os::unique_fd> connect(const std::string& id) override;
  std::string why_lost(const std::string& id) override;
  result<> set_limits(const std::string& id, const pb::Limits& limits) override;
  result<> freeze(const std::string& id, bool frozen) override;
  result<> stop(const std::string& id) override;
  result<> destroy(const std::string& id) override;
  result<pb::Activity> find_activity(const std::string& id) override;
  result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) override;
  result<pb::SnapshotFacts> snapshot(const std::string& id, const snapshot_plan& plan) override;
  result<> delete_snapshot(const std::string& snapshot) override {
    return engine_.remove_image(snapshot);
  }
  result<> read(const std::string& snapshot, pb::ReadFiles request, int output) override;
  result<> delete_template(const std::string& digest) override;
  std::string describe() override;

  result<> can_save_processes() const override;
  bool answers_while_frozen() const override { return false; }
  pb::Limits limits_to_start(const pb::Limits& wanted, const pb::Limits& /*usual*/) const override {
    return wanted;
  }
  pb::Usage measure(const std::string& id) const override;
  uint64_t cpu_time_us(const std::string& id) const override;
  uint64_t oom_kills(const std::string& id) const override;
  uint64_t peak_memory(const std::string& id) const override;

  result<pb::Template> unpack(const std::string& draft, const pb::UnpackTemplate& request,
                              int input) override;
  result<> publish(const std::string& draft, const std::string& digest) override;
  result<pb::StorageUse> measure_storage() override { return pb::StorageUse(); }

 private:
  struct running {
    pid_t guest;
    launcher::cgroup_tree cgroup;
  };

  result<std::string> image_of_template(const std::string& digest);
  result<> create(const sandbox_plan& plan);
  result<> check_limits_work();
  result<> run_guest(const sandbox_plan& plan);
  result<> watch(const std::string& id);
  std::shared_ptr<const running> find(const std::string& id) const;

  docker::store engine_;
  backend* templates_;
  const os::confinement confinement_;
  std::mutex making_image_;
  std::atomic<bool> limits_work_ = false;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const running>> running_;
};

}  // namespace space
