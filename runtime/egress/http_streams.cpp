#include "runtime/egress/http_streams.hpp"

#include <array>
#include <charconv>

namespace space::egress {

task<bool> read_head(wire& from, http_parser& message) {
  constexpr size_t modest_head_bytes = 16 << 10;
  for (;;) {
    SPACE_CO_TRY(arrived, co_await from.read());
    if (arrived.empty()) co_return false;
    const size_t at_hand = arrived.size();
    SPACE_CO_TRY(is_whole, message.read_head(arrived));
    if (from.home.is_crowded() &&
        (is_whole ? at_hand - arrived.size() : at_hand) > modest_head_bytes)
      co_return fail(code::LIMIT,
                     "the head is large, and the sandbox's other connections hold much memory");
    from.keep(arrived, !is_whole);
    if (is_whole) co_return true;
  }
}

body_relay::body_relay(wire& from, http_parser& message, wire& to, const treatment& how)
    : from_(from),
      message_(message),
      to_(to),
      how_(how),
      inflater_(how.inflates ? std::make_unique<inflater>() : nullptr),
      scrubber_(how.scrubbed) {}

task<> body_relay::run() {
  while (!message_.is_done()) {
    if (!from_.has_input()) {
      SPACE_CO_CHECK(co_await flush());
    }
    SPACE_CO_TRY(arrived, co_await from_.read());
    if (arrived.empty() && message_.head().ends_with_connection) break;
    if (arrived.empty()) co_return fail(code::INTERRUPTED, "it ended in the middle of a body");
    SPACE_CO_CHECK(take(arrived));
    while (inflater_) {
      SPACE_CO_TRY(decoded, inflater_->next());
      if (decoded.empty()) break;
      write_decoded(decoded);
      SPACE_CO_CHECK(co_await flush());
      co_await to_.home.yield();
    }
  }
  co_return finish();
}

task<> body_relay::flush() {
  const result<> sent = co_await to_.flush();
  could_not_write_ = !sent;
  co_return sent;
}

result<> body_relay::take(std::string_view arrived) {
  constexpr size_t max_pieces = 16;  // More are joined, since each costs the scrubber a search.
  std::string joined;
  size_t count = 0;
  for (std::string_view piece; !(piece = SPACE_TRY(message_.read_body(arrived))).empty();) {
    if (inflater_) {
      inflater_->add(piece);
    } else if (how_.scrubbed && ++count > max_pieces) {
      joined += piece;
    } else {
      write_decoded(piece);
    }
  }
  if (!joined.empty()) write_decoded(joined);
  from_.keep(arrived, !message_.is_done());
  return {};
}

void body_relay::write_decoded(std::string_view piece) {
  write_framed(how_.scrubbed ? scrubber_.feed(piece) : piece);
}

void body_relay::write_framed(std::string_view piece) {
  const size_t skipped = std::min<uint64_t>(how_.part.skipped, piece.size());
  piece = piece.substr(skipped, how_.part.size);
  how_.part = {how_.part.skipped - skipped, how_.part.size - piece.size()};
  if (piece.empty()) return;
  if (!how_.is_chunked) return to_.write(piece);
  std::array<char, 2 * sizeof(size_t)> digits{};
  to_.write({digits.begin(), std::to_chars(digits.begin(), digits.end(), piece.size(), 16).ptr});
  to_.write("\r\n");
  to_.write(piece);
  to_.write("\r\n");
}

result<> body_relay::finish() {
  if (inflater_ && !inflater_->is_whole())
    return fail(code::PROTOCOL, "its compressed body is cut short");
  write_framed(scrubber_.finish());
  if (!how_.is_chunked) return {};
  std::string trailers = message_.trailers();
  if (how_.scrubbed) how_.scrubbed->blank_out(trailers);
  to_.write(concat("0\r\n", trailers, "\r\n"));
  return {};
}

}  // namespace space::egress
