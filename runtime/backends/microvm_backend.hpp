#pragma once

#include "runtime/backends/machine_link.hpp"
#include "runtime/backends/model_snapshots.hpp"
#include "runtime/backends/native_backend.hpp"

namespace space {

/// A machine with its own kernel for each sandbox. The launcher jails the VMM, and keeps its disk
/// and memory in a volume, so whole volumes are snapshot, cloned and deleted as for `native`.
/// Within, space-machine runs a native sandbox.
class microvm_backend : public backend {
 public:
  struct settings {
    std::string name;
    uint32_t cpus = 1;
    bool is_emulated = false;
    pb::Limits usual_limits;
    std::chrono::milliseconds patience;
  };

  microvm_backend(native_backend& outer, std::unique_ptr<vmm> driver, settings with)
      : outer_(outer), vmm_(std::move(driver)), settings_(std::move(with)) {}

  result<inventory> list() override { return inventory(); }
  result<os::unique_fd> start(const sandbox_plan& plan) override;
  result<os::unique_fd> connect(const std::string& id) override;
  result<> set_limits(const std::string& id, const pb::Limits& limits) override;
  result<> freeze(const std::string& id, bool frozen) override;
  result<> stop(const std::string& id) override;
  result<> destroy(const std::string& id) override;
  result<pb::Activity> find_activity(const std::string& id) override;
  result<pb::FileSurvey> survey(const std::string& id, uint64_t generation) override;
  result<pb::SnapshotFacts> snapshot(const std::string& id, const snapshot_plan& plan) override;
  result<> delete_snapshot(const std::string& snapshot) override {
    return outer_.delete_snapshot(snapshot);
  }
  result<> read(const std::string& snapshot, pb::ReadFiles request, int output) override;
  result<> delete_template(const std::string& digest) override;
  std::string why_lost(const std::string& id) override;
  std::string describe() override;

  result<> can_save_processes() const override { return {}; }
  pb::Limits limits_to_start(const pb::Limits& wanted, const pb::Limits& usual) const override;
  os::unique_fd fetch_socket(const std::string& id, uint64_t cookie) override;
  pb::Usage measure(const std::string& id) const override;
  uint64_t cpu_time_us(const std::string& id) const override { return usage_of(id).cpu_us(); }
  uint64_t oom_kills(const std::string& id) const override { return usage_of(id).oom_kills(); }
  uint64_t peak_memory(const std::string& id) const override {
    return usage_of(id).peak_memory_bytes();
  }

 private:
  struct machine {
    std::shared_ptr<machine_link> link;
    std::shared_ptr<console_tail> console;  // Not of one that an earlier spaced started.
    std::optional<bool> is_running;         // As far as is known.
  };

  result<> launch(sandbox_plan plan, const std::string& second_disk = "");
  result<> start_vmm(const sandbox_plan& plan, const pb::MachineShape& shape,
                     const pb::StartMachine& files);
  result<> save(const std::string& id, const snapshot_plan& plan);

  /// A snapshot of a machine that has booted but not yet looked at its disks, and so fits any.
  result<> make_blank(sandbox_plan plan, const std::string& snapshot);
  pb::MachineShape shape_for(const pb::Limits& limits) const;
  result<pb::MachineShape> shape_of(const std::string& id);
  result<> wake(const sandbox_plan& plan);
  failure with_last_words(const std::string& id, error cause) const;

  vmm_door door_to(const std::string& id) const;
  result<std::shared_ptr<machine_link>> link_to(const std::string& id);
  result<pb::MachineReply> call(const std::string& id, const pb::MachineRequest& request);
  machine find(const std::string& id) const;
  pb::Usage usage_of(const std::string& id) const;
  void hang_up(const std::string& id, bool for_good);

  native_backend& outer_;
  std::unique_ptr<vmm> vmm_;
  const settings settings_;
  model_snapshots blanks_{
      [&outer = outer_](const std::string& blank) { return outer.delete_snapshot(blank); }};

  mutable std::mutex mutex_;
  std::map<std::string, machine> machines_;
};

}  // namespace space
