#pragma once

#include <vector>

#include "runtime/node/event_loop.hpp"
#include "runtime/node/metrics.hpp"
#include "runtime/remote/entrance.hpp"
#include "runtime/remote/key_ring.hpp"

namespace space::remote {

/// Ends remote clients' TLS and checks their keys, away from the actors' thread. Each client that
/// passes becomes a Unix socket like a local one's. Any thread but the loop's may call.
class gateway {
 public:
  struct arrival {
    std::string tenant;
    bool may_share_kernel;
    os::unique_fd socket;
  };

  gateway(entrance opened, key_ring& keys, event_loop& on, metrics& shown);

  /// Ends all connections, and waits for that. The loop must still run.
  ~gateway();
  gateway(const gateway&) = delete;
  gateway& operator=(const gateway&) = delete;

  /// `on_arrival` is called on the loop's thread.
  void start(callback on_arrival);
  std::vector<arrival> take_arrivals();

  /// For a client whose key was checked elsewhere.
  void add_arrival(arrival checked);

 private:
  class state;
  event_loop& loop_;
  std::shared_ptr<state> state_;
};

}  // namespace space::remote
