#include "runtime/e2b/exchange.hpp"

#include <boost/beast/http/status.hpp>

#include "runtime/os/text.hpp"

namespace space::e2b {

namespace {

void append_chunk(std::string& text, std::string_view piece) {
  std::array<char, 2 * sizeof(size_t)> digits{};
  char* const end = std::to_chars(digits.begin(), digits.end(), piece.size(), 16).ptr;
  text.append(digits.data(), end).append("\r\n").append(piece).append("\r\n");
}

}  // namespace

std::string as_chunk(std::string_view piece) {
  std::string chunk;
  append_chunk(chunk, piece);
  return chunk;
}

result<> exchange::read_head() {
  while (!SPACE_TRY(parser_.read_head(client.unread))) SPACE_TRY(client.await_more());
  may_stay_open_ = head().keeps_alive && !head().is_http10;
  owes_continue_ =
      has_body_left() && !head().is_http10 && lower_case(header("Expect")) == "100-continue";
  return {};
}

result<secrets::form> exchange::query() const {
  const std::string_view target = head().target;
  return secrets::decode_form(target.substr(std::min(path().size() + 1, target.size())));
}

std::string_view exchange::header(std::string_view name) const {
  for (const egress::header& each : head().headers) {
    if (egress::equal_but_for_case(each.name, name)) return each.value;
  }
  return {};
}

std::string exchange::content_type() const {
  const std::string_view type = header("Content-Type");
  return lower_case(trim(type.substr(0, type.find(';'))));
}

result<std::string_view> exchange::body_now() {
  if (std::exchange(owes_continue_, false) && !has_begun_)
    SPACE_TRY(client.send("HTTP/1.1 100 Continue\r\n\r\n"));
  for (;;) {
    const std::string_view piece = SPACE_TRY(parser_.read_body(client.unread));
    if (!piece.empty() || !has_body_left() || !SPACE_TRY(client.receive())) return piece;
  }
}

result<std::string_view> exchange::read_body() {
  for (;;) {
    const std::string_view piece = SPACE_TRY(body_now());
    if (!piece.empty() || !has_body_left()) return piece;
    SPACE_TRY(client.await_more());
  }
}

result<std::string> exchange::whole_body() {
  SPACE_TRY(check_message_size(to_number(header("Content-Length")).value_or(0)));
  std::string body;
  while (has_body_left()) {
    body += SPACE_TRY(read_body());
    SPACE_TRY(check_message_size(body.size()));
  }
  return body;
}

void exchange::begin(int status, std::string_view headers, bool is_delimited) {
  namespace http = boost::beast::http;
  has_begun_ = true;
  if (has_body_left()) close_afterwards();
  is_chunked_ = !is_delimited && !head().is_http10;
  const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
  unsent_ = concat("HTTP/1.1 ", status, ' ', reason, "\r\n", headers,
                   is_chunked_ ? "Transfer-Encoding: chunked\r\n" : "",
                   may_stay_open_ ? "" : "Connection: close\r\n", "\r\n");
}

void exchange::write(std::string_view piece) {
  if (piece.empty() || method() == "HEAD") return;
  if (is_chunked_) return append_chunk(unsent_, piece);
  unsent_ += piece;
}

result<> exchange::flush() {
  if (unsent_.empty()) return {};
  last_sent_ = std::chrono::steady_clock::now();
  result<> sent = client.send(unsent_);
  unsent_.clear();  // Its memory serves the next piece.
  return sent;
}

result<> exchange::end() {
  if (is_chunked_ && method() != "HEAD") unsent_ += as_chunk("");
  SPACE_TRY(flush());
  has_ended_ = true;
  return {};
}

result<> exchange::reply(int status, const json& body, std::string_view headers) {
  const std::string text = as_text(body);
  begin(status,
        concat(headers, "Content-Type: application/json\r\nContent-Length: ", text.size(), "\r\n"),
        true);
  write(text);
  return end();
}

result<> exchange::reply_with_nothing() {
  begin(204, "", true);
  return end();
}

result<> exchange::switch_protocols(std::string_view headers) {
  has_begun_ = true;
  return client.send(
      concat("HTTP/1.1 101 Switching Protocols\r\n", headers, "Connection: Upgrade\r\n\r\n"));
}

}  // namespace space::e2b
