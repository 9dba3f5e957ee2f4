#include "runtime/egress/http_exchange.hpp"

namespace space::egress {

task<http_exchange::ending> http_exchange::run(const outgoing_request& rewritten) {
  server_.write(rewritten.head);
  task<> sending = send_request();
  task<ending> answering = relay_response(rewritten.may_upgrade);
  task<> watching = watch_client();
  sending.start();
  answering.start();
  co_await until_any_is_done(sending, answering);
  if (sending.is_done()) {
    result<> sent = sending.await_resume();
    if (sent && is_sent_ && !answering.is_done()) {
      watching.start();
      co_await until_any_is_done(watching, answering);
      if (watching.is_done()) sent = watching.await_resume();
    }
    if (!sent) {
      problem = sent.error().message;
      const bool is_malformed = sent.error().code != code::INTERRUPTED;
      co_return is_malformed && !response_has_begun_ ? ending::bad_request : ending::cut_off;
    }
    co_await until_any_is_done(answering);
  }
  SPACE_CO_TRY(ended, answering.await_resume());
  if (!sending.is_done() &&
      (ended == ending::upgraded || (ended == ending::answered && server_can_go_on))) {
    SPACE_CO_CHECK(co_await client_.flush());
    co_await until_any_is_done(sending);
  }
  client_can_go_on &= is_sent_;
  server_can_go_on &= is_sent_ && !server_is_closed_;
  co_return ended;
}

/// Fails only with the client. A server that stops reading may still have answered.
task<> http_exchange::send_request() {
  if (!request_.is_done()) {
    body_relay body(client_, request_, server_, {.is_chunked = request_.head().is_chunked});
    const result<> relayed = co_await body.run();
    if (!relayed) co_return body.could_not_write() ? result<>() : relayed;
  }
  is_sent_ = (co_await server_.flush()).has_value();
  co_return {};
}

/// So that the server learns when the client gives up, as it would with no proxy.
task<> http_exchange::watch_client() {
  SPACE_CO_TRY(more, co_await client_.read());
  client_.keep(more);
  if (!more.empty()) co_return {};
  server_is_closed_ = true;
  co_await server_.end_output();
  co_return co_await client_.until_gone();
}

task<http_exchange::ending> http_exchange::relay_response(bool may_upgrade) {
  const message_head& asked = request_.head();
  const uint64_t read_before = server_.read_bytes;
  for (;;) {
    http_parser response(asked.method == "HEAD" ? http_parser::reads::response_to_head
                                                : http_parser::reads::response);
    const result<bool> has_head = co_await read_head(server_, response);
    if (!has_head.value_or(false)) {
      problem = has_head ? "it hung up" : has_head.error().message;
      const bool has_spoken = server_.read_bytes > read_before ||
                              (!has_head && has_head.error().code == code::PROTOCOL);
      co_return has_spoken ? ending::bad_response : ending::unanswered;
    }
    const message_head& head = response.head();
    auto out = rewrite_response(head, !response.is_done(), asked, scrubbed_.get());
    if (head.status == 101 && !may_upgrade)
      out = fail(code::PROTOCOL, "it switched protocols unasked");
    if (!out) {
      problem = out.error().message;
      co_return ending::bad_response;
    }
    const bool is_interim = head.status / 100 == 1 && head.status != 101;
    if (!is_interim || !asked.is_http10) client_.write(out->head);
    if (head.status == 101) co_return ending::upgraded;
    if (is_interim) {
      SPACE_CO_CHECK(co_await client_.flush());
      continue;
    }

    response_has_begun_ = true;
    ends_with_connection = !response.is_done() && !out->is_chunked &&
                           (head.ends_with_connection || head.is_chunked || out->inflates);
    // The client's "close" was not passed on, and a careless server ends its body only by that.
    if (head.ends_with_connection && !asked.keeps_alive && !head.is_http10 && is_sent_ &&
        head.find(field::connection) == nullptr && !std::exchange(server_is_closed_, true))
      co_await server_.end_output();
    body_relay body(server_, response, client_,
                    {out->is_chunked, out->inflates, scrubbed_, out->part});
    const result<> relayed = co_await body.run();
    if (!relayed || (head.ends_with_connection && !server_.ended_cleanly())) {
      if (relayed) ends_with_connection = false;  // Only the lack of a close_notify is passed on.
      co_return ending::cut_off;
    }
    client_can_go_on = out->keeps_alive;
    server_can_go_on = head.keeps_alive && (asked.keeps_alive || !asked.is_http10);
    co_return ending::answered;
  }
}

}  // namespace space::egress
