#include "runtime/egress/shard.hpp"

#include "runtime/egress/flow.hpp"

namespace space::egress {
namespace {

constexpr size_t max_idle = 64;
constexpr size_t max_idle_of_node = 1024;
constexpr size_t max_sessions = 32;
constexpr auto idle_time = std::chrono::seconds(15);

}  // namespace

void shard::reconsider() {
  idle_.clear();
  for (flow* each : std::vector(flows.begin(), flows.end())) each->reconsider();
}

void shard::put_idle(const destination& target, std::unique_ptr<upstream> idle) {
  if (node_.idle_upstreams >= max_idle_of_node || !idle->line.is_quiet()) return;
  ++node_.idle_upstreams;
  idle_.push_front({target,
                    std::move(idle),
                    std::chrono::steady_clock::now(),
                    {&node_.idle_upstreams, [](auto* count) { --*count; }}});
  if (idle_.size() > max_idle) idle_.pop_back();
  if (!idle_timer_is_set_) close_idle_later();
}

void shard::close_idle_later() {
  const steady_time now = std::chrono::steady_clock::now();
  while (!idle_.empty() && idle_.back().since + idle_time <= now) idle_.pop_back();
  idle_timer_is_set_ = !idle_.empty();
  if (!idle_timer_is_set_) return;
  idle_timer_.set(idle_.back().since + idle_time, [this, self = weak_from_this()] {
    if (!self.expired()) close_idle_later();
  });
}

std::unique_ptr<upstream> shard::take_idle(const destination& target, bool is_tls) {
  for (auto next = idle_.begin(); next != idle_.end();) {
    const auto each = next++;
    if (each->target != target || (each->connection->line.tls() != nullptr) != is_tls) continue;
    std::unique_ptr<upstream> found = std::move(each->connection);
    idle_.erase(each);
    if (found->line.is_quiet()) return found;
  }
  return nullptr;
}

void shard::remember_session(const destination& target, SSL* established) {
  owned<SSL_SESSION> session(::SSL_get1_session(established), ::SSL_SESSION_free);
  if (!session || ::SSL_SESSION_is_resumable(session.get()) == 0) return;
  if (sessions_.size() >= max_sessions) sessions_.erase(sessions_.begin());
  sessions_.insert_or_assign(target, std::move(session));
}

void shard::offer_session(const destination& target, SSL* fresh) {
  if (const auto found = sessions_.find(target); found != sessions_.end())
    ::SSL_set_session(fresh, found->second.get());
}

}  // namespace space::egress
