#pragma once

#include "runtime/backends/backend.hpp"

namespace space {

/// Stands in for one that this node does not have. What an earlier spaced stored with it is kept.
class absent_backend : public backend, public template_store {
 public:
  explicit absent_backend(error why) : why_(std::move(why)) {}

  result<inventory> list() override { return why_; }
  result<os::unique_fd> start(const sandbox_plan& /*plan*/) override { return why_; }
  result<os::unique_fd> connect(const std::string& /*id*/) override { return why_; }
  result<> set_limits(const std::string& /*id*/, const pb::Limits& /*limits*/) override {
    return why_;
  }
  result<> freeze(const std::string& /*id*/, bool /*frozen*/) override { return why_; }
  result<> stop(const std::string& /*id*/) override { return why_; }
  result<> destroy(const std::string& /*id*/) override { return why_; }
  result<pb::Activity> find_activity(const std::string& /*id*/) override { return why_; }
  result<pb::FileSurvey> survey(const std::string& /*id*/, uint64_t /*generation*/) override {
    return why_;
  }
  result<pb::SnapshotFacts> snapshot(const std::string& /*id*/,
                                     const snapshot_plan& /*plan*/) override {
    return why_;
  }
  result<> delete_snapshot(const std::string& /*snapshot*/) override { return why_; }
  result<> read(const std::string& /*snapshot*/, pb::ReadFiles /*request*/,
                int /*output*/) override {
    return why_;
  }
  result<> delete_template(const std::string& /*digest*/) override { return {}; }
  std::string describe() override { return why_.value().message; }
  result<> can_save_processes() const override { return why_; }
  pb::Limits limits_to_start(const pb::Limits& /*wanted*/, const pb::Limits& usual) const override {
    return usual;
  }
  pb::Usage measure(const std::string& /*id*/) const override { return {}; }
  uint64_t cpu_time_us(const std::string& /*id*/) const override { return 0; }
  uint64_t oom_kills(const std::string& /*id*/) const override { return 0; }
  uint64_t peak_memory(const std::string& /*id*/) const override { return 0; }

  result<pb::Template> unpack(const std::string& /*draft*/, const pb::UnpackTemplate& /*request*/,
                              int /*input*/) override {
    return why_;
  }
  result<> publish(const std::string& /*draft*/, const std::string& /*digest*/) override {
    return why_;
  }
  result<pb::StorageUse> measure_storage() override { return why_; }

 private:
  const failure why_;
};

}  // namespace space
