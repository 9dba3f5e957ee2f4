#pragma once

#include <atomic>
#include <set>
#include <thread>

#include "messages/cluster.pb.h"
#include "runtime/egress/resolver.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/egress/tls.hpp"
#include "runtime/egress/upstream_proxy.hpp"
#include "runtime/node/event_loop.hpp"
#include "runtime/node/metrics.hpp"

namespace space {
struct private_state;
}

namespace space::egress {

class scope;

/// What all of a node's egress connections share: threads, certificates and a budget of sockets.
/// Any thread may call.
class engine {
 public:
  engine(const config& with, private_state& opened, metrics& shown, size_t threads);
  ~engine();
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;

  /// Stops its threads. Every connection must have been ended.
  void finish();

  size_t loop_count() const { return loops_.size(); }
  size_t next_loop_index() { return next_loop_++ % loops_.size(); }
  event_loop& loop_at(size_t index) { return loops_[index]->loop; }
  event_loop& next_loop() { return loop_at(next_loop_index()); }

  /// No rule opens this port of the node's own addresses.
  void refuse_port(uint16_t port);
  bool is_refused_port(uint16_t port) const;

  /// Nor these, which are the cluster's database, bucket and nodes. They replace the last.
  void refuse_all(std::set<destination> places);
  bool is_refused(const destination& place) const;

  /// Counts a connection, unless that would leave too little for others.
  result<> reserve(const std::shared_ptr<scope>& owner);
  void release(const scope& owner);

  void forget(const scope& ending);

  const config& settings;
  private_state& kept;
  impersonator inward;
  verifier outward;
  std::optional<upstream_proxy> proxy;
  resolver names;
  std::function<bool(uint64_t epoch)> holds_lease;  // Only in a cluster.
  std::atomic<size_t> idle_upstreams = 0;

  struct {
    std::atomic<uint64_t> allowed, denied, failed, secret_uses, sent_bytes, received_bytes;
  } totals{};

 private:
  struct worker {
    event_loop loop;
    std::thread thread{[this] { loop.run(); }};
  };

  struct user {
    std::weak_ptr<scope> self;
    size_t connections = 0;
  };

  struct tenant_use {
    std::map<const scope*, user> scopes;  // Those that have ever connected.
    size_t connections = 0;
  };

  void on_secrets_changed(const std::string& tenant);
  void show_figures(metrics& shown);

  std::atomic<size_t> next_loop_ = 0;
  std::atomic<size_t> open_ = 0;
  size_t capacity_;
  mutable std::mutex mutex_;
  std::set<uint16_t> refused_ports_;
  std::set<destination> refused_places_;
  std::map<std::string, tenant_use> tenants_;
  std::vector<std::unique_ptr<worker>> loops_;
};

}  // namespace space::egress
