#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "runtime/backends/backend_set.hpp"
#include "runtime/node/config.hpp"
#include "runtime/node/event_loop.hpp"
#include "runtime/node/metrics.hpp"
#include "runtime/store/store.hpp"

namespace space {

class probes;
class services;
class starter;
struct private_state;

namespace audit {
class journal;
}
namespace cluster {
class member;
}
namespace egress {
class engine;
}
namespace remote {
class key_ring;
}
namespace secrets {
class vault;
}

/// Something on the host that is released again unless it comes to be recorded in the store. So an
/// actor that dies with one in its hands, or in its mailbox, leaks nothing.
class provisional {
 public:
  explicit provisional(callback release) : release_(std::move(release)) {}
  ~provisional() {
    if (release_) release_();
  }
  provisional(const provisional&) = delete;
  provisional& operator=(const provisional&) = delete;

  void keep() { release_ = nullptr; }

 private:
  callback release_;
};

/// A running sandbox that no session owns yet.
struct fresh_sandbox {
  fresh_sandbox(services& host, std::string sandbox_id, os::unique_fd socket);

  std::string id;
  std::string cloned_from;  // The snapshot whose files it has, if any.
  os::unique_fd channel;
  provisional ownership;
};

/// All that actors delegate to. It outlives them.
class services {
  // First, since work that is still queued at the end uses them as it is destroyed.
  std::mutex mutex_;
  std::condition_variable destroyed_one_;
  size_t waiting_for_destruction_ = 0;
  std::condition_variable deleted_one_;
  std::multiset<std::string> being_deleted_;

 public:
  static constexpr size_t max_imports = 8;
  static constexpr size_t max_reads = 32;

  services(config with, event_loop& on, backend_set& isolation, template_store& files,
           private_state& opened);
  ~services();
  services(const services&) = delete;
  services& operator=(const services&) = delete;

  /// Waits for the workers, and so for all clean-up.
  void finish();

  /// Blocks for a moment if too many sandboxes wait to be destroyed.
  void await_room();

  /// Blocks until `delete_snapshot_soon` is done with it.
  void await_deletion(const std::string& snapshot);

  /// Of the node's lease. Zero for a single node.
  uint64_t epoch() const;

  /// A machine or an engine may be slow to answer, which must not hold up native sessions.
  workers& requests_to(const std::string& backend) {
    return backend == "native" ? requests : slow_requests;
  }

  // These return at once, and log a failure.
  void destroy_soon(const std::string& sandbox);
  void delete_snapshot_soon(const std::string& backend, const std::string& snapshot,
                            std::vector<pb::SnapshotRecord> children = {});
  void flush_store_soon();
  void run_chore(workers& on, std::string_view what, std::function<result<>()> chore);

  const config settings;
  event_loop& loop;
  backend_set& backends;
  template_store& templates;
  private_state& kept;
  store& state;  // Sessions, snapshots and templates only on `store_thread`, to keep their order.
  store& local;  // For the snapshots in the pool. It is `state`, except in a cluster.
  secrets::vault& vault;
  audit::journal& audit;
  remote::key_ring& keys;
  space::metrics metrics;

  const size_t cores;
  workers store_thread{1};
  workers requests{cores + 2};  // For what a client waits on, and the warm pool.
  workers imports{max_imports};
  workers reads{max_reads};
  workers slow_requests{8 * cores};
  workers slow_starts{4 * cores};
  workers startups{2 * cores};   // They wait for templates' own commands.
  workers snapshots{4 * cores};  // As with the next.
  workers chores{4 * cores};     // Mostly waiting for btrfs, which serves many with one commit.
  workers flushes{1};
  workers credentials{1};
  workers logins{4};
  const std::unique_ptr<egress::engine> egress;
  const std::unique_ptr<space::starter> starter;
  const std::unique_ptr<space::probes> probes;
  const std::unique_ptr<space::cluster::member> cluster;  // Null for a single node.
};

}  // namespace space
