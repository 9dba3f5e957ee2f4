#pragma once

#include "runtime/e2b/fields.hpp"
#include "runtime/e2b/peer.hpp"
#include "runtime/egress/http_parser.hpp"
#include "runtime/secrets/url.hpp"

namespace space::e2b {

/// One chunk of HTTP/1.1's chunked coding. An empty one is the last.
std::string as_chunk(std::string_view piece);

/// One HTTP request and its response. Calls block, but for `body_now`, `begin` and `write`.
class exchange {
 public:
  explicit exchange(peer& with) : client(with) {}

  result<> read_head();
  const egress::message_head& head() const { return parser_.head(); }
  std::string_view method() const { return head().method; }
  std::string_view path() const { return head().target.substr(0, head().target.find('?')); }
  result<secrets::form> query() const;

  /// Empty if there is none.
  std::string_view header(std::string_view name) const;

  /// In lower case, with no parameters.
  std::string content_type() const;

  // A piece of the body lasts until the next call.

  /// Empty if none has arrived.
  result<std::string_view> body_now();
  /// Empty at its end.
  result<std::string_view> read_body();
  result<std::string> whole_body();
  bool has_body_left() const { return !parser_.is_done(); }

  /// `headers` are whole lines. The body is chunked, unless they delimit it or it can have none.
  void begin(int status, std::string_view headers, bool is_delimited = false);
  void write(std::string_view piece);
  result<> flush();
  result<> end();

  result<> reply(int status, const json& body, std::string_view headers = {});
  result<> reply_with_nothing();

  /// After this, the connection is the caller's.
  result<> switch_protocols(std::string_view headers);
  void close_afterwards() { may_stay_open_ = false; }

  bool has_begun() const { return has_begun_; }
  bool leaves_connection_open() const { return has_ended_ && may_stay_open_; }
  steady_time last_sent() const { return last_sent_; }

  peer& client;

 private:
  egress::http_parser parser_{egress::http_parser::reads::request};
  bool may_stay_open_ = false;
  bool owes_continue_ = false;
  bool has_begun_ = false;
  bool has_ended_ = false;
  bool is_chunked_ = false;
  std::string unsent_;
  steady_time last_sent_ = std::chrono::steady_clock::now();
};

}  // namespace space::e2b
