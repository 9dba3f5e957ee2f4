#include "runtime/registry/http.hpp"

#include "runtime/os/units.hpp"
#include "runtime/registry/http_link.hpp"

namespace space::registry {
namespace {

constexpr int max_redirects = 10;
constexpr int max_interim_answers = 8;
constexpr size_t max_redirect_bytes = 64 * kibibyte;

std::string text_of_request(const http_request& request, const http_link& link) {
  const url& place = request.place;
  std::string text =
      concat(request.form.empty() ? "GET " : "POST ", link.proxy_fields ? place.origin() : "",
             place.target, " HTTP/1.1\r\nHost: ", place.authority(),
             "\r\nUser-Agent: space/" SPACE_VERSION "\r\nAccept-Encoding: identity\r\n",
             request.fields, link.proxy_fields.value_or(""));
  if (!request.authorization.empty()) {
    text += concat("Authorization: ", request.authorization, "\r\n");
  }
  if (!request.form.empty()) {
    text += concat("Content-Type: application/x-www-form-urlencoded\r\nContent-Length: ",
                   request.form.size(), "\r\n");
  }
  return concat(text, "\r\n", request.form);
}

bool is_redirect(const http_response& answer) {
  const int status = answer.status();
  return ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
         !answer.header("Location").empty();
}

failure closed_early() { return fail(code::INTERRUPTED, "the connection was closed early"); }

}  // namespace

result<http_response> http_response::exchange(std::shared_ptr<http_link> link, url place,
                                              std::string_view request, bool is_connect) {
  using reads = egress::http_parser::reads;
  link->is_idle = false;
  SPACE_TRY(link->send(request));
  http_response answer;
  answer.link_ = std::move(link);
  answer.place_ = std::move(place);
  for (int count = 0; count <= max_interim_answers; ++count) {
    answer.parser_ = std::make_unique<egress::http_parser>(is_connect ? reads::response_to_head
                                                                      : reads::response);
    while (!SPACE_TRY(answer.parser_->read_head(answer.link_->unread))) {
      if (!SPACE_TRY(answer.link_->receive())) return closed_early();
    }
    if (answer.status() >= 200) return answer;
  }
  return fail(code::PROTOCOL, "it sends only interim answers");
}

std::vector<std::string_view> http_response::headers(std::string_view name) const {
  std::vector<std::string_view> values;
  for (const egress::header& each : parser_->head().headers) {
    if (egress::equal_but_for_case(each.name, name)) values.push_back(each.value);
  }
  return values;
}

std::string_view http_response::header(std::string_view name) const {
  const auto values = headers(name);
  return values.empty() ? "" : values.front();
}

result<std::string_view> http_response::read() {
  if (!link_) return std::string_view();
  for (;;) {
    const std::string_view piece = SPACE_TRY(parser_->read_body(link_->unread));
    if (!piece.empty()) return piece;
    if (parser_->is_done()) break;
    if (SPACE_TRY(link_->receive())) continue;
    if (!parser_->head().ends_with_connection) return closed_early();
    break;
  }
  link_->is_idle = parser_->is_done() && parser_->head().keeps_alive && link_->unread.empty();
  link_.reset();
  return std::string_view();
}

result<std::string> http_response::read_all(size_t limit) {
  for (std::string text;;) {
    const std::string_view piece = SPACE_TRY(read());
    if (piece.empty()) return text;
    text += piece;
    if (text.size() > limit) return fail(code::LIMIT, "its answer is over ", format_size(limit));
  }
}

result<> http_client::connect(const url& place) {
  links_.erase(place.origin());
  auto link = SPACE_TRY(http_link::dial(place));
  links_.emplace(place.origin(), std::move(link));
  return {};
}

result<http_response> http_client::send(const http_request& request) {
  const std::string origin = request.place.origin();
  const auto ask = [&] {
    const auto& link = links_.at(origin);
    return http_response::exchange(link, request.place, text_of_request(request, *link));
  };
  if (links_.contains(origin) && links_.at(origin)->is_idle) {
    // The server may have closed it meanwhile.
    if (auto answer = ask(); answer || answer.error().code != code::INTERRUPTED) return answer;
  }
  SPACE_TRY(connect(request.place));
  return ask();
}

result<http_response> http_client::fetch(http_request request) {
  for (int followed = 0; followed <= max_redirects; ++followed) {
    const std::string origin = request.place.origin();
    auto answer = send(request);
    if (!answer) return within(answer.error(), origin);
    if (!is_redirect(*answer) || !request.form.empty()) return answer;

    const auto next = resolve(request.place, answer->header("Location"));
    if (!next) return within(next.error(), "a redirect from ", origin);
    if (request.place.is_tls && !next->is_tls && !request.has_digest) {
      return fail(code::DENIED, origin, " redirects to ", next->origin(), ", which has no TLS");
    }
    if (next->origin() != origin) request.authorization.clear();
    request.place = *next;
    std::ignore =
        answer->read_all(max_redirect_bytes);  // So that the connection can be used again.
  }
  return fail(code::LIMIT, "more than ", max_redirects, " redirects");
}

}  // namespace space::registry
