#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "runtime/egress/policy.hpp"
#include "runtime/node/event_loop.hpp"

namespace space::egress {

/// Asks the host's resolver, on threads that no session or tenant can take all of. Any thread may
/// call.
class resolver {
 public:
  struct asker {
    std::string tenant;
    std::string session;
  };

  /// Shared by all of a session's connections that want the same name meanwhile.
  struct lookup {
    std::string host;
    std::atomic<steady_time> started = steady_time::max();
    std::atomic<bool> is_done = false;
    result<std::vector<located>> found;  // The best first. NOT_FOUND is the resolver's own word.
    std::vector<callback> waiters;
  };

  /// `on_done` is called on another thread, unless it is done at once, as an address is. It is
  /// dropped if nobody holds it when its turn comes.
  std::shared_ptr<const lookup> ask(const asker& from, const std::string& host, callback on_done);

  /// Does not wait for the host's resolver, which nothing can interrupt.
  void finish();

 private:
  struct queue {
    std::string tenant;
    size_t running = 0;
    std::deque<std::string> waiting;
    std::map<std::string, std::weak_ptr<lookup>> by_host;
  };

  void start_waiting();
  void complete(const std::string& session, lookup& job,
                const result<std::vector<address>>& places);
  result<std::vector<located>> classify(const std::vector<address>& places);

  std::mutex mutex_;
  std::map<std::string, queue> by_session_;
  std::map<std::string, size_t> running_by_tenant_;
  size_t running_ = 0;

  std::mutex own_mutex_;
  std::vector<address> own_addresses_;
  steady_time own_listed_;

  /// A lookup's thread may outlive us, and comes back only through this.
  struct gate {
    std::mutex mutex;
    bool is_open = true;
  };
  std::shared_ptr<gate> gate_ = std::make_shared<gate>();
};

}  // namespace space::egress
