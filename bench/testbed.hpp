#pragma once

#include <map>
#include <set>

#include "bench/test_node.hpp"

namespace space::bench {

struct settings {
  std::string work_folder;
  std::string rootfs_tarball;
  std::string dev_tarball;
  std::string script_folder;
  std::string guest_kernel;
  bool is_short = false;
  std::set<std::string> peers_left_out;
};

/// SPACE and its peers on one root filesystem. Each is set up when a row first asks for it.
class testbed {
 public:
  explicit testbed(settings chosen);

  bool is_short() const { return settings_.is_short; }
  std::string path(std::string_view name) const { return concat(settings_.work_folder, '/', name); }

  std::string script(std::string_view name) const {
    return concat(settings_.script_folder, '/', name);
  }
  bool leaves_out(const std::string& peer) const { return settings_.peers_left_out.contains(peer); }

  /// With the default config. `space` talks to it.
  result<test_node*> node();
  result<std::unique_ptr<test_node>> another_node(const std::string& name,
                                                  const std::string& config,
                                                  bool imports_template = true);
  const std::string& binaries() const { return binaries_; }
  const std::string& guest_kernel() const { return settings_.guest_kernel; }
  const std::string& dev_tarball() const { return settings_.dev_tarball; }
  program space() const { return {binaries_ + "/space"}; }
  program space_at(const std::string& address) const {
    return program{"/usr/bin/env", "SPACE_ADDR=" + address} + space();
  }

  /// How the peer that bench/peers calls `name` is started. Empty if it is left out.
  result<program> peer(const std::string& name) { return peer(name, settings_.rootfs_tarball); }
  result<program> peer(const std::string& name, const std::string& tarball);

 private:
  settings settings_;
  std::string binaries_;
  std::unique_ptr<test_node> node_;
  std::map<std::string, program> peers_;
};

/// And none is being started.
result<bool> has_warm_sandbox(const testbed& bed, const test_node& node);

/// Through the client library. Fails unless the command exits with 0.
result<> run_in(client& node, const std::string& session, const program& argv);
result<> run_true(client& node, const std::string& session);

/// Creates a session, runs its first command, and counts the claim. Returns the session's id.
result<std::string> create_and_run(client& node, pb::Lifetime lifetime, pool_claims& claims);

}  // namespace space::bench
