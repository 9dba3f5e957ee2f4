#include "runtime/remote/greeting.hpp"

#include "messages/multiplexer.hpp"

namespace space::remote {
namespace {

constexpr size_t max_hello_bytes = 1024;

/// Nothing if more must come first.
result<std::optional<pb::Hello>> hello_in(std::string_view input) {
  frame_header header{};
  if (input.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, input.data(), sizeof header);
  if (header.magic != std::array{'S', 'P'} || header.kind != frame_kind::hello)
    return fail(code::PROTOCOL, "this is not SPACE's protocol");
  if (header.length > max_hello_bytes)
    return fail(code::PROTOCOL, "a hello of ", header.length, " bytes is too long for an API key");
  if (input.size() < sizeof header + header.length) return std::nullopt;
  return parse<pb::Hello>(input.substr(sizeof header, header.length));
}

}  // namespace

task<std::string> presented_key(egress::wire& client) {
  for (;;) {
    SPACE_CO_TRY(input, co_await client.read());
    if (input.empty()) co_return fail(code::INTERRUPTED, "it hung up before its hello");
    SPACE_CO_TRY(hello, hello_in(input));
    client.keep(input, !hello);
    if (hello) co_return hello->api_key();
  }
}

task<> turn_away(egress::wire& client, error cause) {
  multiplexer last_words(multiplexer::role::acceptor);
  last_words.refuse(cause);
  std::array<std::string_view, 4> pieces;
  for (const std::string_view piece : std::span(pieces).first(last_words.outgoing().peek(pieces)))
    client.write(piece);
  SPACE_CO_CHECK(co_await client.end_output());
  for (;;) {
    SPACE_CO_TRY(ignored, co_await client.read());
    if (ignored.empty()) co_return {};
  }
}

}  // namespace space::remote
