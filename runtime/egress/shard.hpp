#pragma once

#include <openssl/ssl.h>

#include <list>
#include <set>

#include "runtime/egress/engine.hpp"
#include "runtime/egress/policy.hpp"
#include "runtime/egress/wire.hpp"

namespace space::egress {

class flow;

/// A connection from the node to a destination.
struct upstream {
  upstream(lane& on, os::unique_fd socket) : line(on, std::move(socket)) {}

  wire line;
  std::vector<located> places;  // Where it leads; through a proxy, where it may.
  std::string shown_address;
  bool wants_absolute_urls = false;
  bool is_used = false;
};

/// What one session has on one of the engine's threads. Nothing here is shared between sessions.
class shard : public lane {
 public:
  shard(event_loop& on, engine& node, resolver::asker of)
      : lane(on), owner(std::move(of)), node_(node) {}

  void reconsider();

  /// For a few seconds, in case the sandbox soon connects again.
  void put_idle(const destination& target, std::unique_ptr<upstream> idle);
  std::unique_ptr<upstream> take_idle(const destination& target, bool is_tls);

  /// So that the next TLS handshake there is a short one.
  void remember_session(const destination& target, SSL* established);
  void offer_session(const destination& target, SSL* fresh);

  const resolver::asker owner;
  std::set<flow*> flows;
  size_t handshakes = 0;

 private:
  struct idle_upstream {
    destination target;
    std::unique_ptr<upstream> connection;
    steady_time since;
    owned<std::atomic<size_t>> counted;
  };

  void close_idle_later();

  engine& node_;
  std::list<idle_upstream> idle_;  // Newest first.
  event_loop::timer idle_timer_{loop};
  bool idle_timer_is_set_ = false;
  std::map<destination, owned<SSL_SESSION>> sessions_;
};

}  // namespace space::egress
