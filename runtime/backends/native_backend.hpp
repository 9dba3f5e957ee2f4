#pragma once

#include <condition_variable>
#include <map>
#include <set>

#include "runtime/backends/backend.hpp"
#include "runtime/launcher/launcher.hpp"

namespace space {

/// Namespaces, seccomp and cgroups on the host's kernel. The launcher does what needs root. It also
/// keeps the templates, and the volumes and snapshots of machines.
class native_backend : public backend, public template_store {
 public:
  native_backend(launcher::handle& launcher, const launcher::cgroup_tree& cgroups, bool has_criu);

  result<inventory> list() override;
  result<os::unique_fd> start(const sandbox_plan& plan) override;
  result<> refit(const sandbox_plan& plan) override;
  result<os::unique_fd> connect(const std::string& id) override;
  result<> set_limits(const std::string& id, const pb::Limits& limits) override;
  result<> freeze(const std::string& id, bool frozen) override;
  result<> set_cpu_weight(const std::string& id, uint32_t percent) override;
  result<> stop(const std::string& id) override;
  result<> destroy(const std::string& id) override;
  result<> commit() override;
  result<pb::Activity> find_activity(const std::string& id) override;
  result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) override;
  result<pb::SnapshotFacts> snapshot(const std::string& id, const snapshot_plan& plan) override;
  result<> delete_snapshot(const std::string& snapshot) override;
  result<> read(const std::string& snapshot, pb::ReadFiles request, int output) override;
  result<> delete_template(const std::string& digest) override;
  std::string describe() override;

  result<> can_save_processes() const override;
  pb::Limits limits_to_start(const pb::Limits& /*wanted*/, const pb::Limits& usual) const override {
    return usual;
  }
  pb::Usage measure(const std::string& id) const override { return cgroups_.measure(id); }
  uint64_t cpu_time_us(const std::string& id) const override { return cgroups_.cpu_time_us(id); }
  uint64_t oom_kills(const std::string& id) const override { return cgroups_.oom_kills(id); }
  uint64_t peak_memory(const std::string& id) const override { return cgroups_.peak_memory(id); }

  result<pb::Template> unpack(const std::string& draft, const pb::UnpackTemplate& request,
                              int input) override;
  result<> publish(const std::string& draft, const std::string& digest) override;
  result<pb::StorageUse> measure_storage() override;

  /// Gives the new sandbox `id` a snapshot's volume.
  result<> clone(const std::string& snapshot, const std::string& id);

  /// Whether a lapsed lease has frozen every sandbox. Does not block.
  bool is_fenced() const { return cgroups_.is_told_to_freeze(""); }

  /// For requests that may overlap with others about their subject.
  launcher::handle& root_helper() const { return launcher_; }

  /// One request at a time for each sandbox.
  result<launcher::handle::answer> call(const std::string& id, pb::LauncherRequest& request,
                                        int descriptor = -1);

 private:
  result<uint32_t> take_range(const std::string& id);
  void free_range(const std::string& id);

  launcher::handle& launcher_;
  const launcher::cgroup_tree& cgroups_;
  const bool has_criu_;

  std::mutex mutex_;
  std::condition_variable became_idle_;
  std::set<std::string> busy_;
  std::map<std::string, uint32_t> range_of_;
  std::set<uint32_t> free_ranges_;
};

}  // namespace space
