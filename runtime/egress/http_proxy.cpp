#include "runtime/egress/http_proxy.hpp"

#include "runtime/egress/http_exchange.hpp"
#include "runtime/egress/pump.hpp"
#include "runtime/egress/websocket_scrubber.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/os/shell.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

using ending = http_exchange::ending;

task<> discard_input(wire& client) {
  for (;;) {
    SPACE_CO_TRY(arrived, co_await client.read());
    if (arrived.empty()) co_return {};
  }
}

/// One request, from its head to the end of its response. Each step yields whether the
/// connection can take another.
class request_handler {
 public:
  explicit request_handler(flow& connection) : flow_(connection), client_(*connection.near) {}
  ~request_handler() { flow_.is_still_allowed = nullptr; }
  request_handler(const request_handler&) = delete;
  request_handler& operator=(const request_handler&) = delete;

  task<bool> run() {
    const result<bool> has_head = co_await read_head(client_, request_);
    if (!has_head && has_head.error().code != code::INTERRUPTED)
      co_return co_await reject(has_head.error().message);
    if (!has_head.value_or(false)) co_return false;
    held_.set(request_.head_bytes());
    facts_ = facts_of(request_.head(), client_.tls() != nullptr);
    // It may go on a connection that is closing, since nothing is lost by sending it again.
    can_repeat_ = request_.is_done() && (facts_.method == "GET" || facts_.method == "HEAD");
    if (const auto elsewhere = check_authority(request_.head(), flow_.target))
      co_return co_await deny(*elsewhere);
    if (flow_.refused) co_return co_await deny(*flow_.refused, false);
    if (flow_.far && !flow_.far->line.is_quiet()) flow_.far.reset();
    if (!flow_.far && can_repeat_) flow_.far = flow_.home.take_idle(flow_.target, facts_.is_tls);
    co_return co_await decide();
  }

 private:
  /// Starts over after each wait, so that the request leaves by the permissions of that moment.
  task<bool> decide() {
    for (;;) {
      const std::shared_ptr<const passage> way = flow_.way();
      const auto approved = way->decide(facts_);
      if (!approved) co_return co_await deny(approved.error());
      if (flow_.check_far(*way, *approved->by)) flow_.far.reset();
      if (!flow_.far) {
        auto dialled = co_await dial(flow_.session.node, flow_.home, *way, *approved->by,
                                     facts_.is_tls ? speaks::https : speaks::http);
        if (!dialled) co_return co_await report_failure(*approved->by, dialled.error().message);
        if (!*dialled) co_return co_await deny(dialled->error());
        flow_.far = std::move(**dialled);
        continue;
      }
      const auto scrubbed = needles_for(*way);
      const outgoing_request out = rewrite_request(request_.head(), flow_.target, approved->secrets,
                                                   scrubbed.get(), proxy_lines());
      if (const shared_secret stale = first_stale(*approved, out)) {
        const result<> refreshed = co_await refresh(stale->name);
        if (!refreshed)
          co_return co_await report_failure(
              *approved->by, concat("the secret ", stale->name, ": ", refreshed.error().message));
        continue;
      }
      held_.set(request_.head_bytes() + out.head.size());
      must_repeat_ = false;
      const result<bool> goes_on = co_await forward(*approved->by, out, scrubbed);
      if (!must_repeat_) co_return goes_on;
    }
  }

  const std::string* proxy_lines() const {
    return flow_.far->wants_absolute_urls ? &flow_.session.node.proxy->authorization : nullptr;
  }

  std::shared_ptr<const needles> needles_for(const passage& way) const {
    if (proxy_lines() == nullptr || proxy_lines()->empty()) return way.scrubbed;
    auto all = std::make_shared<needles>(flow_.session.node.proxy->credentials);
    if (way.scrubbed) all->include(*way.scrubbed);
    return all;
  }

  shared_secret first_stale(const approval& approved, const outgoing_request& out) const {
    for (const shared_secret& each : approved.secrets) {
      if (each->stale_unix_ms != 0 && each->stale_unix_ms <= unix_ms_now() &&
          std::ranges::count(out.secrets_used, each->name) > 0 &&
          std::ranges::count(refreshed_, each->name) == 0)
        return each;
    }
    return nullptr;
  }

  task<> refresh(std::string name) {
    const auto done = std::make_shared<parking>();
    const auto outcome = std::make_shared<result<>>();
    refreshed_.push_back(name);
    flow_.session.node.kept.vault->refresh(
        flow_.session.tenant, name,
        [outcome, wake = flow_.home.remote_waker(done)](result<> given) {
          *outcome = std::move(given);
          wake();
        });
    co_await parking::wait(*done);
    co_return *outcome;
  }

  task<bool> forward(const grant& by, const outgoing_request& out,
                     std::shared_ptr<const needles> scrubbed) {
    pb::Traffic allowed = traffic(pb::Traffic::ALLOWED, &by);
    for (const std::string& name : out.secrets_used) allowed.add_secrets(name);
    if (const auto unrecorded = flow_.audit_allowed(std::move(allowed)))
      co_return co_await deny(*unrecorded);
    flow_.is_still_allowed = [this, &out](const passage& now) {
      const auto approved = now.decide(facts_);
      return approved && !flow_.check_far(now, *approved->by) &&
             std::ranges::all_of(out.secrets_used,
                                 [&](const std::string& name) { return now.has_secret(name); });
    };

    wire& server = flow_.far->line;
    const bool was_used = std::exchange(flow_.far->is_used, true);
    http_exchange exchange(client_, request_, server, scrubbed);
    const ending ended = (co_await exchange.run(out)).value_or(ending::cut_off);
    if (!was_used && facts_.is_tls) flow_.home.remember_session(flow_.target, server.tls());
    if (ended == ending::upgraded) co_await tunnel(scrubbed);
    flow_.is_still_allowed = nullptr;
    exchange.server_can_go_on ? server.watch_input() : flow_.far.reset();

    if (ended == ending::answered) co_return co_await finish(exchange.client_can_go_on);
    if (ended == ending::bad_request) co_return co_await reject(exchange.problem);
    must_repeat_ = ended == ending::unanswered && was_used && can_repeat_;
    if (must_repeat_) co_return true;
    if (ended == ending::bad_response)
      co_return co_await report_failure(by, "its response is unusable: " + exchange.problem);
    // Else it sees what it would with no proxy, and can retry as it would then.
    co_await client_.flush();
    if (ended == ending::cut_off && exchange.ends_with_connection) client_.abort();
    co_return false;
  }

  task<> tunnel(std::shared_ptr<const needles> scrubbed) {
    if (!scrubbed) co_return co_await pump(client_, flow_.far->line);
    websocket_scrubber frames(scrubbed);
    const stream_filter filter = [&frames](std::string_view piece) { return frames.feed(piece); };
    co_return co_await pump(client_, flow_.far->line, filter);
  }

  task<bool> finish(bool goes_on) {
    if (goes_on) co_return (co_await client_.flush()).has_value();
    SPACE_CO_CHECK(co_await client_.end_output());
    // Closing with input unread would send a reset, which can overtake the response.
    if (!request_.is_done() || client_.has_input())
      co_await in_time(flow_.home, std::chrono::seconds(10), discard_input(client_));
    co_return false;
  }

  // ---- Answers of our own ----

  pb::Traffic traffic(pb::Traffic::Verdict verdict, const grant* by = nullptr) const {
    pb::Traffic what = flow_.traffic(verdict, by);
    what.set_method(facts_.method.data(), facts_.method.size());
    what.set_path(facts_.path.data(), facts_.path.size());
    return what;
  }

  std::string description() const {
    constexpr size_t max_shown = 2048;
    const destination& target = flow_.target;
    return printable(concat(facts_.method, facts_.is_tls ? " https://" : " http://",
                            target.has_web_port() ? target.host : target.text(), facts_.path)
                         .substr(0, max_shown));
  }

  task<bool> answer(const char* status, std::string body, bool goes_on) {
    goes_on = goes_on && request_.is_done() && request_.head().keeps_alive;
    client_.write(own_response(status, body, request_.head(), goes_on));
    co_return co_await finish(goes_on);
  }

  task<bool> deny(const refusal& why, bool goes_on = true) {
    flow_.session.deny(traffic(pb::Traffic::DENIED), why);
    return answer(
        "403 Forbidden",
        concat(
            "SPACE denied ", description(), "\nreason: ", why.reason, '\n',
            why.rule.empty() ? "" : concat("to allow it: --allow ", shell_quoted(why.rule), '\n')),
        goes_on);
  }

  task<bool> reject(const std::string& cause) {
    const auto way = flow_.way();
    const std::string reason = "its HTTP is ambiguous or malformed: " + cause;
    flow_.session.deny(traffic(pb::Traffic::DENIED), way->handled == passage::handling::denied
                                                         ? way->refuse(false)
                                                         : way->needs_opaque(reason));
    return answer("400 Bad Request", concat("SPACE refused the request\nreason: ", reason, '\n'),
                  false);
  }

  task<bool> report_failure(const grant& by, const std::string& cause) {
    pb::Traffic failed = traffic(pb::Traffic::FAILED, &by);
    failed.set_reason(cause);
    flow_.session.record(std::move(failed));
    if (cause.find(" alert ") != std::string::npos)  // Such as for a client's certificate.
      flow_.session.explain(flow_.target, flow_.way()->needs_opaque(cause));
    return answer("502 Bad Gateway",
                  concat("SPACE could not carry out ", description(), "\nreason: ", cause, '\n'),
                  true);
  }

  flow& flow_;
  wire& client_;
  http_parser request_{http_parser::reads::request};
  share held_{flow_.home.held_bytes};
  http_request facts_;
  bool can_repeat_ = false;
  bool must_repeat_ = false;
  std::vector<std::string> refreshed_;
};

}  // namespace

task<> serve_http(flow& connection) {
  for (bool goes_on = true; goes_on;) {
    request_handler next(connection);
    goes_on = (co_await next.run()).value_or(false);
  }
  if (connection.far) connection.home.put_idle(connection.target, std::move(connection.far));
  co_return {};
}

}  // namespace space::egress
