#pragma once

#include "runtime/backends/machine_link.hpp"
#include "runtime/backends/native_backend.hpp"

namespace space {

/// A machine with its own kernel for each sandbox. The launcher jails the VMM, and keeps its disk
/// and memory in a volume, so whole volumes are snapshot, cloned and deleted as for `native`.
/// Within, space-machine runs a native sandbox.
class microvm_backend : public backend {
 public:
  struct settings {
    std::string name;
    pb::MachineShape shape;
    pb::Limits default_limits;
  };

  microvm_backend(native_backend& outer, std::unique_ptr<vmm> driver, settings with)
      : outer_(outer), vmm_(std::move(driver)), settings_(std::move(with)) {}

  result<os::unique_fd> start(const sandbox_plan& plan) override;
  result<os::unique_fd> connect(const std::string& id) override;
  result<> set_limits(const std::string& id, const pb::Limits& limits) override;
  result<> freeze(const std::string& id, bool frozen) override;
  result<> stop(const std::string& id) override;
  result<> destroy(const std::string& id) override;
  result<pb::Activity> find_activity(const std::string& id) override;
  result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) override;
  result<pb::SnapshotFacts> snapshot(const std::string& id, const std::string& snapshot, snapshot_mode mode) override;
  result<> read(const std::string& snapshot, pb::ReadFiles request, int output) override;
  bool can_save_processes() const override { return true; }
  void forget_template(const std::string& digest) override;

  os::unique_fd fetch_socket(const std::string& id, uint64_t cookie) override;
  std::string why_lost(const std::string& id) const override;
  pb::Usage measure(const std::string& id) const override;
  uint64_t cpu_time_us(const std::string& id) const override { return usage_of(id).cpu_us(); }
  uint64_t oom_kills(const std::string& id) const override { return usage_of(id).oom_kills(); }
  uint64_t peak_memory(const std::string& id) const override { return usage_of(id).peak_memory_bytes(); }
  std::string describe() const override;

 private:
  struct machine {
    std::shared_ptr<machine_link> link;
    std::shared_ptr<console_tail> console;  // Not of one that an earlier spaced started.
    bool is_running = false;  // As far as is known.
  };

  /// A machine of one template, saved just after its sandbox started.
  struct base {
    std::mutex making;
    std::string snapshot;
  };

  result<> launch(const sandbox_plan& plan, uint64_t new_disk_bytes, const std::string& second_disk = "");
  result<pb::MachineShape> shape_of(const std::string& id);
  result<> wake(const sandbox_plan& plan);
  result<> begin_from_base(sandbox_plan plan);
  result<std::string> base_snapshot(const std::string& template_digest);
  result<> save(const std::string& id, const std::string& snapshot);

  vmm_door door_to(const std::string& id) const;
  result<std::shared_ptr<machine_link>> link_to(const std::string& id);
  result<pb::MachineReply> call(const std::string& id, const pb::MachineRequest& request);
  machine find(const std::string& id) const;
  pb::Usage usage_of(const std::string& id) const;
  void hang_up(const std::string& id, bool for_good);

  native_backend& outer_;
  std::unique_ptr<vmm> vmm_;
  const settings settings_;

  mutable std::mutex mutex_;
  std::map<std::string, machine> machines_;
  std::map<std::string, std::shared_ptr<base>> bases_;
};

}  // namespace space
