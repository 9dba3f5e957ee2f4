#include "runtime/remote/gateway.hpp"

#include <openssl/ssl.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <set>

#include "runtime/node/log.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/remote/greeting.hpp"
#include "runtime/remote/tcp_port.hpp"

namespace space::remote {
namespace {

using namespace std::chrono_literals;
using egress::parking;
using egress::wire;

// A stranger is a connection that has yet to show a good key.
constexpr std::chrono::milliseconds time_to_greet = 10s;
constexpr std::chrono::milliseconds time_to_leave = 2s;
constexpr size_t max_strangers = 512;
constexpr size_t max_strangers_per_origin = 128;
constexpr size_t max_connections_per_tenant = 1024;
constexpr std::chrono::milliseconds time_to_return = 35s;  // A client keeps trying for 30.

/// Only E2B's API holds a key to it. Here a client names its own rules and secrets.
bool has_own_network(const pb::ApiKey& key) {
  const pb::Network& own = key.network();
  return !own.rules().empty() || !own.policies().empty() || !own.secrets().empty();
}

/// Yields whether the client was cut off. One that leaves says so, by TLS's close_notify.
task<bool> pass_requests(wire& client, wire& node) {
  for (;;) {
    const result<std::string_view> arrived = co_await client.read();
    if (!arrived || arrived->empty()) co_return !arrived || !client.ended_cleanly();
    node.write(*arrived);
    co_await node.flush();  // A node that has hung up may still have last words.
  }
}

/// Until the node hangs up, whether or not the client hears.
task<> pass_replies(wire& node, wire& client) {
  for (result<> sent = co_await client.flush();;) {
    SPACE_CO_TRY(arrived, co_await node.read());
    if (arrived.empty()) co_return co_await client.end_output();
    if (!sent) continue;
    client.write(arrived);
    sent = co_await client.flush();
  }
}

/// Shared with the metrics, which outlast the gateway.
struct totals {
  std::atomic<uint64_t> open, accepted, handshake, protocol, key, timeout, crowded, limit;
};

void show(const std::shared_ptr<totals>& counted, metrics& shown) {
  auto reader = [&](auto figure) { return [=] { return ((*counted).*figure).load(); }; };
  shown.show(
      {"space_remote_connections", "Remote clients' open connections.", {}, reader(&totals::open)});
  shown.show({"space_remote_accepted_total",
              "Remote connections whose key was accepted.",
              {},
              reader(&totals::accepted)});
  for (const auto& [cause, figure] :
       {std::pair("handshake", &totals::handshake), std::pair("protocol", &totals::protocol),
        std::pair("key", &totals::key), std::pair("timeout", &totals::timeout),
        std::pair("crowded", &totals::crowded), std::pair("limit", &totals::limit)}) {
    shown.show({"space_remote_refusals_total",
                "Remote connections that were turned away.",
                {{"cause", cause}},
                reader(figure)});
  }
}

}  // namespace

/// Lives on the loop's thread. All remote clients share one lane, so together they delay a
/// sandbox's traffic no more than another sandbox would.
class gateway::state : public std::enable_shared_from_this<state> {
 public:
  state(entrance opened, key_ring& keys, event_loop& on, metrics& shown)
      : entrance_(std::move(opened)), keys_(keys), lane_(std::make_shared<egress::lane>(on)) {
    show(totals_, shown);
  }

  void start(callback on_arrival) {
    on_arrival_ = std::move(on_arrival);
    on_arrival_();  // For any that were added before.
    if (entrance_.listener) accepting_.emplace(accept_clients()).start();
  }

  void add_arrival(arrival checked) {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(checked));
    lane_->loop.post([weak = weak_from_this()] {
      if (const auto self = weak.lock(); self && self->on_arrival_) self->on_arrival_();
    });
  }

  std::vector<arrival> take_arrivals() {
    const std::lock_guard lock(mutex_);
    return std::exchange(arrivals_, {});
  }

 private:
  struct visit {
    std::string origin;
    std::string tenant;  // Empty for a stranger.
    task<> work;
    bool is_cut_off = false;
  };

  task<> accept_clients() {
    const int listener = entrance_.listener.get();
    event_loop::watcher waiting(lane_->loop, listener);
    const auto readable = std::make_shared<parking>();
    for (;;) {
      waiting.when_readable(lane_->waker(readable));
      co_await parking::wait(*readable);
      sockaddr_storage peer{};
      socklen_t size = sizeof peer;
      os::unique_fd socket(::accept4(listener, reinterpret_cast<sockaddr*>(&peer), &size,
                                     SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        add_stranger(std::move(socket), origin_of(peer));
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        log::error("cannot accept a remote client", {{"cause", ::strerrordesc_np(errno)}});
        co_await lane_->sleep_for(1s);
      }
    }
  }

  /// The oldest of the origin with the most makes room, so those who stall shut out no one.
  void add_stranger(os::unique_fd socket, const std::string& origin) {
    const uint64_t id = ++last_id_;
    visit& added =
        visits_.emplace(id, visit{origin, "", host_visit(id, std::move(socket))}).first->second;
    const std::set<uint64_t>* crowd = &strangers_[origin];
    strangers_[origin].insert(id);
    if (++stranger_count_ > max_strangers) {
      crowd = &std::ranges::max_element(strangers_, {}, [](const auto& of_origin) {
                 return std::pair(of_origin.second.size(), ~*of_origin.second.begin());
               })->second;
    }
    if (stranger_count_ > max_strangers || crowd->size() > max_strangers_per_origin) {
      ++totals_->crowded;
      end_visit(*crowd->begin());
    }
    added.work.start();
  }

  void forget_stranger(uint64_t id, const std::string& origin) {
    strangers_[origin].erase(id);
    if (strangers_[origin].empty()) strangers_.erase(origin);
    --stranger_count_;
  }

  void end_visit(uint64_t id) {
    const auto ended = visits_.extract(id);
    if (!ended) return;
    if (ended.mapped().tenant.empty()) return forget_stranger(id, ended.mapped().origin);
    --connections_of_[ended.mapped().tenant];
    if (!ended.mapped().is_cut_off) --totals_->open;
  }

  /// For any thread, and for the visit itself, which cannot destroy itself while it runs.
  callback ender_of(uint64_t id) {
    return [&loop = lane_->loop, weak = weak_from_this(), id] {
      loop.post([weak, id] {
        if (const auto self = weak.lock()) self->end_visit(id);
      });
    };
  }

  task<> host_visit(uint64_t id, os::unique_fd socket) {
    wire client(*lane_, std::move(socket));
    const auto key = co_await egress::in_time(*lane_, time_to_greet, identify(id, client));
    if (key) {
      co_await serve(id, client, **key);
    } else if (key.error().system_error == ETIMEDOUT) {
      ++totals_->timeout;
    } else if (client.tls() != nullptr && ::SSL_is_init_finished(client.tls()) == 1) {
      note_refusal(id, key.error());
      co_await egress::in_time(*lane_, time_to_leave, turn_away(client, key.error()));
    } else {
      ++totals_->handshake;
    }
    ender_of(id)();
    co_return {};
  }

  task<key_ring::use> identify(uint64_t id, wire& client) {
    owned<SSL> session(::SSL_new(entrance_.tls.get()), ::SSL_free);
    if (!session) co_return fail(code::INTERNAL, openssl_problem());
    ::SSL_set_accept_state(session.get());
    SPACE_CO_CHECK(co_await client.start_tls(std::move(session)));
    SPACE_CO_CHECK(co_await client.flush());  // In TLS 1.2 the server has the last word.
    SPACE_CO_TRY(presented, co_await presented_key(client));
    SPACE_CO_TRY(key, keys_.check(presented, ender_of(id)));
    if (has_own_network(*key)) {
      co_return fail(code::DENIED, "the API key ", in_quotes(key->name()),
                     " has a network of its own, and so is only for E2B's API; use a key that was "
                     "made without --allow, --policy and --secret");
    }
    if (connections_of_[key->tenant()] < max_connections_per_tenant) co_return key;
    co_return fail(code::LIMIT, "you already have ", max_connections_per_tenant,
                   " connections to spaced");
  }

  void note_refusal(uint64_t id, const error& cause) {
    if (cause.code == code::DENIED) {
      ++totals_->key;
    } else {
      ++(cause.code == code::LIMIT ? totals_->limit : totals_->protocol);
    }
    // Anyone can cause this line, so it cannot fill the log.
    const steady_time now = std::chrono::steady_clock::now();
    if (now < quiet_until_) return;
    quiet_until_ = now + 1s;
    log::warning("refused a remote client",
                 {{"from", visits_.at(id).origin}, {"cause", cause.message}});
  }

  task<> serve(uint64_t id, wire& client, const pb::ApiKey& key) {
    SPACE_CO_TRY(ends, os::make_socket_pair(SOCK_STREAM));
    visit& own = visits_.at(id);
    forget_stranger(id, own.origin);
    own.tenant = key.tenant();
    ++connections_of_[own.tenant];
    ++totals_->open;
    ++totals_->accepted;
    log::debug("accepted a remote client", {{"from", own.origin}, {"key", key.name()}});
    {
      const std::lock_guard lock(mutex_);
      arrivals_.push_back({own.tenant, key.may_share_kernel(), std::move(ends.theirs)});
    }
    on_arrival_();

    wire node(*lane_, std::move(ends.ours));
    task<> requests = until_given_up(own, client, node);
    task<> replies = pass_replies(node, client);
    task<> expiry = until_expired(key);
    requests.start();
    replies.start();
    expiry.start();
    co_await egress::until_any_is_done(requests, replies, expiry);
    co_return {};
  }

  /// The node takes a closed socket for a client that has gone for good, and ends its `run`s. So
  /// that of one who was cut off stays open for a while, unless the tenant is short of connections.
  task<> until_given_up(visit& own, wire& client, wire& node) {
    SPACE_CO_TRY(was_cut_off, co_await pass_requests(client, node));
    if (!was_cut_off || connections_of_[own.tenant] > max_connections_per_tenant / 2) co_return {};
    own.is_cut_off = true;
    --totals_->open;
    co_await lane_->sleep_for(time_to_return);
    co_return {};
  }

  /// It looks again each minute, since the clock may have been set.
  task<> until_expired(const pb::ApiKey& key) {
    parking never;
    if (key.expires_unix_ms() == 0) co_await parking::wait(never);
    for (int64_t left = 0; (left = key.expires_unix_ms() - unix_ms_now()) > 0;)
      co_await lane_->sleep_for(std::chrono::milliseconds(std::min<int64_t>(left, 60'000)));
    co_return {};
  }

  entrance entrance_;
  key_ring& keys_;
  std::shared_ptr<egress::lane> lane_;
  std::shared_ptr<totals> totals_ = std::make_shared<totals>();
  callback on_arrival_;
  std::mutex mutex_;
  std::vector<arrival> arrivals_;  // The one thing that other threads touch.

  uint64_t last_id_ = 0;
  std::map<std::string, std::set<uint64_t>> strangers_;  // By origin.
  size_t stranger_count_ = 0;
  std::map<std::string, size_t> connections_of_;
  steady_time quiet_until_;
  std::map<uint64_t, visit> visits_;
  std::optional<task<>> accepting_;
};

gateway::gateway(entrance opened, key_ring& keys, event_loop& on, metrics& shown)
    : loop_(on), state_(std::make_shared<state>(std::move(opened), keys, on, shown)) {}

gateway::~gateway() {
  std::latch ended(1);
  loop_.post([&] {
    state_.reset();
    ended.count_down();
  });
  ended.wait();
}

void gateway::start(callback on_arrival) {
  loop_.post([this, on_arrival = std::move(on_arrival)] { state_->start(on_arrival); });
}

std::vector<gateway::arrival> gateway::take_arrivals() { return state_->take_arrivals(); }

void gateway::add_arrival(arrival checked) { state_->add_arrival(std::move(checked)); }

}  // namespace space::remote
