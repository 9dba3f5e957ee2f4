#include <optional>

#include "runtime/egress/byte_range.hpp"
#include "runtime/egress/http_parser.hpp"
#include "runtime/egress/inflater.hpp"
#include "tests/fuzz/targets.hpp"

namespace space::fuzz {
namespace {

using egress::http_parser;

/// The proxy writes these into a head of its own, where they must not end a line.
std::string one_line(std::string_view text) {
  assert(text.find_first_of(std::string_view("\r\n\0", 3)) == std::string_view::npos);
  return concat(text, '\n');
}

std::string text_of(const egress::message_head& head) {
  std::string text = one_line(head.method) + one_line(head.target) + one_line(head.reason);
  for (const egress::header& each : head.headers)
    text += one_line(each.name) + one_line(each.value);
  assert(!head.is_chunked || head.find(egress::field::content_length) == nullptr);
  return text;
}

/// The first message and what follows it, if it is whole and well-formed.
std::optional<std::string> read_message(http_parser::reads what, const pieces& input) {
  http_parser parser(what);
  std::optional<std::string> message;
  std::string unread;
  for (const std::string_view piece : input) {
    unread += piece;
    const std::vector<char> exact(unread.begin(), unread.end());  // Nothing may be read beyond it.
    std::string_view rest(exact.data(), exact.size());
    if (!message) {
      const result<bool> has_head = parser.read_head(rest);
      if (!has_head) return std::nullopt;
      if (*has_head) message = text_of(parser.head());
    }
    while (message) {
      const result<std::string_view> body = parser.read_body(rest);
      if (!body) return std::nullopt;
      if (body->empty()) break;
      *message += *body;
    }
    unread = rest;
  }
  if (!message || !(parser.is_done() || parser.head().ends_with_connection)) return std::nullopt;
  assert(parser.trailers().find("\r\n\r\n") == std::string::npos);
  return concat(*message, '|', parser.trailers(), '|', unread);
}

std::optional<std::string> inflated(const pieces& input) {
  egress::inflater decoder;
  std::string text;
  for (const std::string_view piece : input) {
    decoder.add(piece);
    for (auto more = decoder.next(); more != std::string_view(); more = decoder.next()) {
      if (!more) return std::nullopt;
      text += *more;
    }
  }
  return decoder.is_whole() ? std::optional(text) : std::nullopt;
}

/// A client's Range, and on the next line a server's Content-Range.
void check_range(std::string_view input) {
  const size_t end = std::min(input.find('\n'), input.size());
  const auto range = egress::byte_range::parse(input.substr(0, end));
  if (!range) return;
  assert(egress::byte_range::parse(range->widened(100)));
  const auto answer = range->within(input.substr(std::min(end + 1, input.size())));
  assert(!answer || answer->part.skipped + answer->part.size <= INT64_MAX);
}

}  // namespace

void http(std::string_view input) {
  using enum http_parser::reads;
  const pieces parts = cut_up(input);
  for (const auto what : {request, response, response_to_head})
    assert(read_message(what, {input}) == read_message(what, parts));
  assert(inflated({input}) == inflated(parts));
  check_range(input);
}

}  // namespace space::fuzz
