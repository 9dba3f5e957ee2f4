#pragma once

#include "guest/dns.hpp"
#include "runtime/os/link.hpp"
#include "runtime/os/poll_set.hpp"

namespace space::guest {

/// The sandbox's way out: answers its DNS, and hands its connections to the node. While the node
/// is away, they wait in the listener's backlog.
class gateway {
 public:
  void advance(os::poll_set& waits);

  /// Sends a Dial for each connection that waits, as far as `stream` has room.
  void offer_connections(os::link& node, uint32_t stream);
  static bool can_offer(const os::link& node, uint32_t stream);

 private:
  void answer_queries();

  stand_ins names_;
};

}  // namespace space::guest
