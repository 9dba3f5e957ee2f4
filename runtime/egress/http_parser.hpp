// HTTP/1.1 messages, read by Boost.Beast and held to RFC 9112's strictest options. No I/O.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::egress {

constexpr size_t max_head_bytes = 128 << 10;

/// The fields that the proxy acts on.
enum class field {
  other,
  accept_encoding,
  authorization,
  connection,  // Keep-Alive and Proxy-Connection too.
  content_encoding,
  content_length,
  content_range,
  host,
  method_override,
  path_override,
  proxy_authorization,
  range,
  transfer_encoding,
  upgrade,
  websocket_extensions,
};

struct header {
  field kind;
  std::string_view name;
  std::string_view value;
};

struct message_head {
  std::string_view method;
  std::string_view target;
  int status = 0;
  std::string_view reason;
  bool is_http10 = false;
  std::vector<header> headers;
  bool keeps_alive = false;
  bool upgrades = false;
  bool is_chunked = false;
  bool ends_with_connection = false;

  /// The first such, or null.
  const header* find(field kind) const;
};

/// Reads one message. An error means that the connection cannot be used any further.
class http_parser {
 public:
  enum class reads { request, response, response_to_head };

  explicit http_parser(reads what);
  ~http_parser();
  http_parser(const http_parser&) = delete;
  http_parser& operator=(const http_parser&) = delete;

  /// Takes the head off `input` and returns true, if all of it is there.
  result<bool> read_head(std::string_view& input);

  /// Takes the body's next piece off `input`. Empty if it needs more input, or is done.
  result<std::string_view> read_body(std::string_view& input);

  bool is_done() const;
  size_t head_bytes() const { return text_.size() + head_.headers.size() * sizeof(header); }
  const message_head& head() const { return head_; }

  /// Whole lines, once it is done.
  const std::string& trailers() const { return trailers_; }

 private:
  struct engine;
  template <bool IsRequest>
  class beast_engine;

  result<> check_framing() const;

  bool is_request_;
  std::unique_ptr<engine> engine_;
  std::string text_;  // That the head's views point into.
  message_head head_;
  std::string_view piece_;
  std::string trailers_;
};

bool equal_but_for_case(std::string_view first, std::string_view second);

}  // namespace space::egress
