// The Connect protocol, with JSON.
#pragma once

#include "runtime/e2b/body_reader.hpp"
#include "runtime/e2b/context.hpp"

namespace space::e2b {

struct rpc_method {
  std::string_view name;
  enum class shape { unary, streams_out, streams_in } kind;

  /// Is given the first message. It reads any further ones itself, and sends the response.
  result<> (*serve)(sandbox_context&, const fields&, body_reader&);
};

/// Picks the method by the request's path.
result<> serve_rpc(sandbox_context& at, std::span<const rpc_method> methods);

/// Of a stream. Nothing at its end.
result<std::optional<fields>> read_message(body_reader& body);

/// Queues one message of a stream.
void send_message(exchange& http, std::string_view text);
result<> end_stream(exchange& http);

/// Sends what is queued and waits for news of `running`. After a long silence it sends `keepalive`.
result<> await_news(sandbox_context& at, command& running, std::string_view keepalive);

/// Also in the middle of a stream.
result<> refuse_rpc(exchange& http, const error& cause);

}  // namespace space::e2b
