#pragma once

#include <functional>

#include "messages/criu.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// One run of CRIU. It sees a private copy of the host's mounts, with a workshop in place of /run.
class criu_run {
 public:
  /// Called at each of CRIU's stages, while it waits. A failure makes it undo its work.
  using stage_handler = std::function<result<>(const pb::criu::Stage&)>;

  /// `owner` has, or is to have, the sandbox's user namespace.
  static result<criu_run> prepare(const host& here, int images, uid_t owner);

  pb::criu::Options options;

  /// These put something in the workshop, and return the path at which CRIU finds it.
  static std::string path_of(const std::string& name) { return "/run/" + name; }
  result<std::string> add_file(const std::string& name, std::string_view contents,
                               mode_t mode = 0600) const;
  result<std::string> add_folder(const std::string& name) const;
  result<std::string> add_link(const std::string& name, const std::string& target) const;
  result<std::string> add_mount(os::unique_fd mount);

  /// Restored processes get `file` in place of the one that was external under `key`.
  void replace_file(const std::string& key, os::unique_fd file);

  /// Restored processes begin behind these doors, in a cgroup namespace that is rooted there.
  void start_in(std::vector<os::unique_fd> cgroup_doors) {
    cgroup_doors_ = std::move(cgroup_doors);
  }

  /// Returns once CRIU has ended. `meanwhile` is called often while it works.
  result<> run(pb::criu::Kind kind, const stage_handler& on_stage,
               const std::function<void()>& meanwhile = {});

 private:
  criu_run(const host& here, uid_t owner) : here_(&here), owner_(owner) {}

  result<> become_criu(int socket) const;
  result<> converse(int socket, const stage_handler& on_stage,
                    const std::function<void()>& meanwhile) const;

  const host* here_;
  uid_t owner_;
  os::unique_fd workshop_;
  std::vector<os::unique_fd> mounts_;
  std::vector<os::unique_fd> files_;
  std::vector<os::unique_fd> cgroup_doors_;
};

}  // namespace space::launcher
