// How long a session lives: with its client, until its time is up, or until it is removed.
#include "actors/session.hpp"
#include "runtime/node/session_rules.hpp"

namespace space {
namespace {

constexpr auto holder_patience = 60s;  // Longer than a client keeps trying to reconnect.
constexpr std::chrono::milliseconds linger_time = 24h;

}  // namespace

void session::hold(const stream_peer& holder) {
  if (info().lifetime() == pb::UNTIL_REMOVED || holder.address() == holder_) return;
  holder_timer_.cancel();
  unwatch(holder_);
  holder_ = holder.address();
  if (info().expires_unix_ms() != record_.ttl_unix_ms())
    detach(in_turn(set_expiry(record_.ttl_unix_ms())));
  watch(holder_, [this](const caf::error& reason) {
    holder_ = nullptr;
    reason ? await_holder() : detach(in_turn(lose_client()));
  });
}

/// The connection failed, or spaced restarted. The client may well come back.
void session::await_holder() {
  if (info().lifetime() == pb::UNTIL_REMOVED) return;
  holder_timer_.set(std::chrono::steady_clock::now() + holder_patience,
                    inside([this] { detach(in_turn(lose_client())); }));
}

task<> session::set_expiry(int64_t unix_ms) {
  pb::Session changed = info();
  changed.set_expires_unix_ms(unix_ms);
  SPACE_CO_CHECK(co_await save(changed, std::string()));
  host.flush_store_soon();
  watch_expiry();
  co_return {};
}

task<> session::lose_client() {
  if (holder_ || info().lifetime() == pb::UNTIL_REMOVED) co_return {};
  if (info().lifetime() == pb::WITH_CLIENT) co_return co_await end("its run is over");
  if (info().lifetime() == pb::UNTIL_KEPT) co_return co_await end("it was left unfinished");
  const int64_t due = unix_ms_now() + linger_time.count();
  if (info().expires_unix_ms() != 0 && info().expires_unix_ms() < due) co_return {};
  co_return co_await set_expiry(due);
}

/// Looks at the wall clock again now and then, since a host that sleeps stops our timers.
void session::watch_expiry() {
  if (info().expires_unix_ms() == 0) return;
  const std::chrono::milliseconds left(info().expires_unix_ms() - unix_ms_now());
  if (left <= 0ms) return detach(in_turn(expire()));
  expiry_timer_.set(
      std::chrono::steady_clock::now() + std::min<std::chrono::milliseconds>(left, 1min),
      inside([this] { watch_expiry(); }));
}

task<> session::expire() {
  // It may have been given more time while this waited for its turn.
  if (info().expires_unix_ms() == 0 || info().expires_unix_ms() > unix_ms_now()) {
    watch_expiry();
    co_return {};
  }
  if (!info().suspends_at_expiry()) co_return co_await end("its time to live has passed");
  SPACE_CO_CHECK(co_await adopt());
  if (sandbox_) {
    const result<> suspended = co_await suspend_sandbox(false);
    // Processes that cannot be saved are frozen, which loses nothing either.
    if (!suspended && info().state() == pb::RUNNING) {
      SPACE_CO_CHECK(co_await set_paused(true));
    }
  }
  co_return co_await set_ttl(info(), 0);
}

task<> session::set_ttl(pb::Session changed, int64_t unix_ms) {
  const int64_t before = record_.ttl_unix_ms();
  record_.set_ttl_unix_ms(unix_ms);
  changed.set_expires_unix_ms(unix_ms);
  const result<> saved = co_await save(changed, std::string());
  if (!saved) record_.set_ttl_unix_ms(before);
  host.flush_store_soon();
  watch_expiry();
  co_return saved;
}

task<pb::Done> session::keep(uint64_t ttl_ms) {
  if (ttl_ms > longest_ms) co_return fail(code::INVALID, "the ttl is too long");
  if (info().lifetime() == pb::WITH_CLIENT) {
    co_return fail(code::WRONG_STATE, "a session that ends with its client has no durable files");
  }
  pb::Session changed = info();
  changed.set_lifetime(pb::UNTIL_REMOVED);
  const int64_t due =
      ttl_ms > 0 ? unix_ms_now() + static_cast<int64_t>(ttl_ms) : record_.ttl_unix_ms();
  SPACE_CO_CHECK(co_await set_ttl(changed, due));
  unwatch(std::exchange(holder_, nullptr));
  co_return pb::Done();
}

/// `why` is empty if the user asked for it.
task<> session::end(std::string why) {
  auto forget = [&host = host, id = info().id(), epoch = record_.epoch()] {
    return host.state.remove_session(id, epoch);
  };
  if (info().lifetime() == pb::WITH_CLIENT && !host.cluster) {
    host.run_chore(host.store_thread, "cannot forget a run", forget);
  } else {
    SPACE_CO_CHECK(co_await run_on(host.store_thread, forget));
    host.flush_store_soon();
  }
  tell(node_, session_ended{info().id(), backend_.peak_memory(record_.sandbox()), why});
  quit({code::NOT_FOUND,
        concat("session ", info().id(), " has ended: ", why.empty() ? "it was removed" : why)});
  co_return {};
}

task<pb::Done> session::remove() {
  SPACE_CO_CHECK(co_await end(std::string()));
  co_return pb::Done();
}

}  // namespace space
