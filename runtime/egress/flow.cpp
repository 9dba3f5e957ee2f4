#include "runtime/egress/flow.hpp"

#include "runtime/egress/http_proxy.hpp"
#include "runtime/egress/pump.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

using namespace std::chrono_literals;
using handling = passage::handling;

constexpr char tls_handshake = 0x16;

bool could_be_http(std::string_view start) {
  const size_t end =
      start.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_");
  if (end == std::string_view::npos || start.starts_with("\r\n")) return true;
  return end > 0 && start[end] == ' ' && !start.starts_with("PRI * HTTP/2");
}

}  // namespace

bool is_likely_http(const destination& target) {
  return target.has_web_port() || target.port == 8000 || target.port == 8080 || target.port == 8443;
}

flow::flow(scope& of, shard& on, const destination& to, os::unique_fd socket, callback on_end)
    : session(of), home(on), target(to), on_end_(std::move(on_end)), hello_{to.host} {
  near.emplace(home, std::move(socket));
  home.flows.insert(this);
  work_.emplace(run()).start();
}

flow::~flow() {
  if (!near) return;
  near->abort();
  work_.reset();
  end();
}

task<> flow::run() {
  co_await home.yield();  // A flood of new connections waits its turn too.
  is_denied_ = way()->handled == handling::denied;
  task<> serving = way()->handled == handling::opaque ? serve_opaque() : serve_inspected();
  co_await serving;
  end();
  co_return {};
}

void flow::end() {
  if (is_tunnel_) {
    pb::Traffic closed = traffic(pb::Traffic::CLOSED);
    closed.set_sent_bytes(near->read_bytes);
    closed.set_received_bytes(near->written_bytes);
    session.record(std::move(closed));
  }
  if (!is_denied_) {
    session.node.totals.sent_bytes += near->read_bytes;
    session.node.totals.received_bytes += near->written_bytes;
  }
  home.flows.erase(this);
  far.reset();
  near.reset();
  on_end_();
}

void flow::reconsider() {
  if (!way_) return;  // It has yet to begin.
  const auto now = way();
  if (is_still_allowed ? is_still_allowed(*now) : is_denied_ || now->handled != handling::denied)
    return;
  reset_with({"it was revoked while it was open", ""});
  if (far) far->line.abort();
  work_.reset();
  end();
}

std::shared_ptr<const passage> flow::way() {
  if (!way_ || version_ != session.version()) {
    version_ = session.version();
    way_ = session.passage_to(target);
  }
  return way_;
}

std::optional<refusal> flow::check_far(const passage& now, const grant& by) const {
  if (!far) return std::nullopt;
  for (const located& each : far->places) {
    if (auto objection = now.check(by, each)) return objection;
  }
  return std::nullopt;
}

// ---- Records ----

pb::Traffic flow::traffic(pb::Traffic::Verdict verdict, const grant* by) const {
  pb::Traffic what = traffic_to(*way_, verdict, scheme_);
  if (far && verdict != pb::Traffic::DENIED) what.set_address(far->shown_address);
  if (by != nullptr) what.set_rule(by->rule.text);
  if (by != nullptr) what.set_source(by->source);
  return what;
}

std::optional<refusal> flow::audit_allowed(pb::Traffic what) {
  is_denied_ = false;
  if (session.node.kept.audit->has_room() && session.record(std::move(what))) return std::nullopt;
  return refusal{"the node cannot keep its audit log just now; is its disk full?", ""};
}

void flow::reset_with(const refusal& why) {
  session.deny(traffic(pb::Traffic::DENIED), why);
  near->abort();
}

// ---- Opaque ----

task<> flow::serve_opaque() {
  const auto decided = way();
  const grant& by = decided->opened_by();
  is_still_allowed = [this](const passage& now) {
    return now.handled == handling::opaque && !check_far(now, now.opened_by());
  };
  auto dialled = co_await dial(session.node, home, *decided, by, speaks::opaque);
  if (!dialled) {
    pb::Traffic failed = traffic(pb::Traffic::FAILED, &by);
    failed.set_reason(dialled.error().message);
    session.record(std::move(failed));
    session.explain(target, {"it is allowed, but " + dialled.error().message, ""});
    near->abort();
    co_return {};
  }
  if (*dialled) far = std::move(**dialled);
  if (!far) {
    refused = dialled->error();
  } else if (!is_still_allowed(*way())) {
    refused = {"it was revoked while it was being opened", ""};
  } else {
    refused = audit_allowed(traffic(pb::Traffic::ALLOWED, &by));
  }
  if (refused && is_likely_http(target)) {
    far.reset();
    is_still_allowed = nullptr;
    is_denied_ = true;
    co_return co_await serve_inspected();
  }
  if (refused) {
    reset_with(*refused);
    co_return {};
  }
  is_tunnel_ = true;
  co_return co_await pump(*near, far->line);
}

// ---- Inspected, or denied in the client's own protocol ----

/// Pools connect ahead of need, but a client that stays silent may be waiting for a greeting.
task<flow::opening> flow::listen() {
  const bool may_await_server = !is_likely_http(target);
  const auto soon = is_denied_ ? (may_await_server ? 300ms : 5s) : 1s;
  const auto is_silent = [](const auto& heard) {
    return !heard && heard.error().system_error == ETIMEDOUT;
  };
  auto first = co_await in_time(home, soon, near->read());
  if (is_silent(first) && !is_denied_) {
    if (may_await_server)
      session.explain(target, way()->needs_opaque("it waits for its server to speak first"), true);
    first = co_await in_time(home, may_await_server ? 60s : 300s, near->read());
    if (first && !first->empty()) session.withdraw_guess(target);
  }
  if (!first) co_return is_silent(first) ? opening::silence : opening::nothing;
  if (first->empty()) co_return opening::nothing;
  near->keep(*first);
  if (first->front() == tls_handshake && near->tls() == nullptr) co_return opening::tls;
  co_return could_be_http(*first) ? opening::http : opening::other;
}

task<bool> flow::accept_tls() {
  constexpr size_t max_handshakes = 256;  // OpenSSL allots each whatever its hello claims to need.
  while (home.handshakes >= max_handshakes) co_await home.sleep_for(50ms);
  const share counted(home.handshakes, 1);
  SPACE_CO_TRY(accepting, session.node.inward.accept(hello_));
  task<> handshake = near->start_tls(std::move(accepting));
  const result<> secured = co_await in_time(home, 60s, std::move(handshake));
  if (secured) co_return true;
  const auto now = way();
  const bool is_distrust = secured.error().message.find(" alert ") != std::string::npos;
  if (!hello_.other_name.empty()) {
    reset_with({concat("its TLS names the host ", in_quotes(hello_.other_name),
                       " on a connection to ", target.text()),
                ""});
  } else if (is_denied_) {
    reset_with(refused.value_or(now->refuse(!hello_.needs_http2 && is_likely_http(target))));
  } else if (hello_.needs_http2) {
    reset_with(now->needs_opaque(
        "the client needs HTTP/2 or another protocol, and inspection speaks HTTP/1.1"));
  } else if (secured.error().code == code::PROTOCOL) {
    reset_with(now->needs_opaque(
        concat(is_distrust ? "the client does not trust SPACE's CA" : "its TLS failed", " (",
               secured.error().message, ')')));
  }
  co_return false;
}

task<> flow::serve_inspected() {
  SPACE_CO_TRY(heard, co_await listen());
  if (heard == opening::tls) {
    scheme_ = "https";
    SPACE_CO_TRY(is_secured, co_await accept_tls());
    if (!is_secured) co_return {};
    heard = (co_await listen()).value_or(opening::nothing);
  }
  if (heard == opening::http) {
    if (near->tls() == nullptr) scheme_ = "http";
    co_return co_await serve_http(*this);
  }
  const bool may_be_http = heard != opening::other && is_likely_http(target);
  if (is_denied_) {
    reset_with(refused.value_or(way()->refuse(may_be_http)));
  } else if (heard == opening::other) {
    reset_with(way()->needs_opaque("it does not speak HTTP/1.1"));
  }
  co_return {};
}

}  // namespace space::egress
