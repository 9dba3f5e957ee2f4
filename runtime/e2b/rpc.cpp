#include "runtime/e2b/rpc.hpp"

#include <arpa/inet.h>

#include "runtime/e2b/refusal.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

constexpr std::string_view unary_type = "application/json";
constexpr std::string_view stream_type = "application/connect+json";
constexpr size_t envelope_bytes = 5;
constexpr char end_of_stream = 2;

void send_envelope(exchange& http, char flags, std::string_view text) {
  if (!http.has_begun()) http.begin(200, concat("Content-Type: ", stream_type, "\r\n"));
  const uint32_t size = htonl(text.size());
  http.write(
      concat(flags, std::string_view(reinterpret_cast<const char*>(&size), sizeof size), text));
}

result<fields> read_first_message(exchange& http, body_reader& body, rpc_method::shape kind) {
  if (kind == rpc_method::shape::unary) return http.whole_body().and_then(fields::parse);
  const std::optional<fields> first = SPACE_TRY(read_message(body));
  if (!first) return fail(code::INVALID, "the request has no message");
  if (kind == rpc_method::shape::streams_out && !SPACE_TRY(body.peek(1)).empty())
    return fail(code::INVALID, "the request has more than one message");
  return *first;
}

}  // namespace

result<> serve_rpc(sandbox_context& at, std::span<const rpc_method> methods) {
  const auto method = std::ranges::find(methods, at.http.path(), &rpc_method::name);
  if (method == methods.end())
    return fail(code::UNSUPPORTED, "SPACE does not support ", in_quotes(at.http.path()));
  const std::string_view type = method->kind == rpc_method::shape::unary ? unary_type : stream_type;
  if (at.http.method() != "POST" || at.http.content_type() != type)
    return fail(code::INVALID, "this takes a POST of ", type);
  body_reader body = SPACE_TRY(body_reader::open(at.http));
  const fields asked = SPACE_TRY(read_first_message(at.http, body, method->kind));
  return method->serve(at, asked, body);
}

result<std::optional<fields>> read_message(body_reader& body) {
  std::string_view ahead = SPACE_TRY(body.peek(envelope_bytes));
  if (ahead.empty()) return std::nullopt;
  if (ahead[0] != 0) return fail(code::UNSUPPORTED, "SPACE does not support compressed messages");
  uint32_t size = 0;
  ahead.copy(reinterpret_cast<char*>(&size), sizeof size, 1);
  size = ntohl(size);
  SPACE_TRY(check_message_size(size));
  ahead = SPACE_TRY(body.peek(envelope_bytes + size));
  if (ahead.size() < envelope_bytes + size) return fail(code::INVALID, "a message is cut short");
  body.take(envelope_bytes + size);
  return SPACE_TRY(fields::parse(ahead.substr(envelope_bytes, size)));
}

void send_message(exchange& http, std::string_view text) { send_envelope(http, 0, text); }

result<> end_stream(exchange& http) {
  send_envelope(http, end_of_stream, "{}");
  return http.end();
}

result<> await_news(sandbox_context& at, command& running, std::string_view keepalive) {
  constexpr std::chrono::milliseconds longest_silence(20'000);
  if (at.http.has_begun() &&
      std::chrono::steady_clock::now() - at.http.last_sent() >= longest_silence)
    send_message(at.http, keepalive);
  SPACE_TRY(at.http.flush());
  return at.node.wait({&running}, POLLRDHUP, static_cast<int>(longest_silence.count()));
}

result<> refuse_rpc(exchange& http, const error& cause) {
  const refusal kind = refusal_for(cause);
  const json body{{"code", kind.rpc_code}, {"message", cause.message}};
  if (!http.content_type().starts_with("application/connect+"))
    return http.reply(kind.status, body);
  send_envelope(http, end_of_stream, as_text({{"error", body}}));
  return http.end();
}

}  // namespace space::e2b
