#pragma once

#include <memory>

#include "bench/process.hpp"
#include "bench/sampling.hpp"
#include "runtime/client/client.hpp"
#include "runtime/os/fd.hpp"

namespace space::bench {

constexpr std::chrono::seconds default_snapshot_interval{30};

/// A spaced of our own, with a default template. It is stopped and deleted when destroyed.
class test_node {
 public:
  /// `config` is TOML, and the tarball may be empty. Only one node at a time can leave the metrics
  /// on their default port.
  static result<std::unique_ptr<test_node>> start(const std::string& spaced_path,
                                                  const std::string& state_folder,
                                                  const std::string& config,
                                                  const std::string& rootfs_tarball);
  test_node(pid_t pid, std::string state_folder)
      : pid_(pid), state_folder_(std::move(state_folder)) {}
  test_node(const test_node&) = delete;
  test_node& operator=(const test_node&) = delete;
  ~test_node();

  /// Ends spaced as a crash would, and keeps its state.
  void kill();

  std::string address() const;
  result<client> connect() const { return client::connect(address()); }

  /// Of spaced and the launcher's processes.
  result<seconds> cpu_time() const;

  /// Of spaced alone: what is resident and is not a file's.
  result<uint64_t> memory_bytes() const;

  /// Until only the warm pool's sandboxes and the listed snapshots are left, and btrfs has cleaned
  /// up after the others.
  result<> wait_for_clean_up() const;

  /// The same for templates, until `count` are left.
  result<> wait_for_templates(size_t count) const;

  result<std::string> pool_path() const;

  /// What the pool holds, data and metadata, once all of it is written.
  result<double> mebibytes_on_disk() const;

  /// Sessions and snapshots.
  result<> remove_everything() const;

 private:
  result<> wait_until_ready();
  result<os::unique_fd> open_pool() const;

  pid_t pid_;
  std::string state_folder_;
};

result<uint64_t> metric_at(uint16_t port, std::string_view series);

/// From the metrics on the default port.
result<pool_claims> claims_in_metrics();

}  // namespace space::bench
