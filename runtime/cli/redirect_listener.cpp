#include "runtime/cli/redirect_listener.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <deque>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr size_t max_visitors = 64;  // Browsers open connections that they never use.
constexpr size_t max_request_bytes = 64 << 10;

struct visitor {
  os::unique_fd socket;
  std::string request;

  /// Whether the request's head is whole. The socket is closed if it never will be.
  bool read_more() {
    std::array<char, 4096> buffer{};
    const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (count > 0) request.append(buffer.data(), count);
    if (count <= 0 || request.size() > max_request_bytes) socket.reset();
    return socket &&
           (request.find("\n\r\n") != request.npos || request.find("\n\n") != request.npos);
  }

  /// As plain text: a provider's words cannot become markup.
  void answer(std::string_view status, const std::string& text) {
    const std::string page = concat(
        "HTTP/1.1 ", status, "\r\nContent-Type: text/plain; charset=utf-8\r\n",
        "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n",
        "Content-Length: ", text.size() + 1, "\r\n\r\n", text, '\n');
    ::send(socket.get(), page.data(), page.size(), MSG_NOSIGNAL);
    socket.reset();
  }
};

std::string form_decoded(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  return egress::percent_decoded(spaced);
}

/// What stands before `separator`, and after it.
std::pair<std::string_view, std::string_view> cut_at(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  return {text.substr(0, at), at == text.npos ? "" : text.substr(at + 1)};
}

}  // namespace

std::optional<std::string> query_parameter(std::string_view query, std::string_view name) {
  for (const std::string_view pair : split(query, "&")) {
    if (const auto [key, value] = cut_at(pair, '='); key == name) return form_decoded(value);
  }
  return std::nullopt;
}

result<expected_redirect> expected_redirect::of(std::string_view url) {
  const std::string_view query = cut_at(cut_at(url, '#').first, '?').second;
  const std::string uri = query_parameter(query, "redirect_uri").value_or("");
  const std::string state = query_parameter(query, "state").value_or("");
  if (state.empty()) return fail(code::PROTOCOL, "the node's login URL has no state");
  for (const std::string_view origin : {"http://127.0.0.1", "http://localhost", "http://[::1]"}) {
    if (!lower_case(uri).starts_with(origin)) continue;
    const std::string_view rest = cut_at(uri, '?').first.substr(origin.size());
    const auto [colon_and_port, path] = cut_at(rest, '/');
    if (!colon_and_port.empty() && !colon_and_port.starts_with(':')) break;
    const auto port = to_number<uint16_t>(colon_and_port.empty() ? "80" : colon_and_port.substr(1));
    if (!port || *port == 0) break;
    return expected_redirect{origin.ends_with(']'), *port, concat('/', path), state};
  }
  return fail(code::INVALID, "the provider's redirect_uri ", in_quotes(uri),
              " is not like http://127.0.0.1:PORT/PATH; correct it, or use --device");
}

std::optional<std::string> expected_redirect::match(std::string_view request) const {
  const auto words = split(cut_at(request, '\n').first, " ");
  if (words.size() != 3 || words[0] != "GET") return std::nullopt;
  const auto [asked_path, query] = cut_at(words[1], '?');
  if (asked_path != path || query_parameter(query, "state") != state) return std::nullopt;
  return std::string(query);
}

result<> await_redirect(const tcp::listener& local, const expected_redirect& expected,
                        tcp::deadline until,
                        const std::function<result<>(const std::string& query)>& finish) {
  std::deque<visitor> visitors;
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(until - tcp::deadline::clock::now());
    if (left.count() <= 0) return fail(code::LIMIT, "the browser did not come back in time");
    std::vector<pollfd> watched{{local.socket.get(), POLLIN}};
    for (const visitor& waiting : visitors) watched.push_back({waiting.socket.get(), POLLIN});
    ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));

    for (visitor& waiting : visitors) {
      if (!waiting.read_more()) continue;
      if (const auto query = expected.match(waiting.request)) {
        result<> outcome = finish(*query);
        waiting.answer(outcome ? "200 OK" : "400 Bad Request",
                       outcome ? "You are logged in to SPACE, and can close this page."
                               : "The login failed: " + printable(outcome.error().message));
        return outcome;
      }
      waiting.answer("404 Not Found", "This is not the login that SPACE is waiting for.");
    }
    std::erase_if(visitors, [](const visitor& waiting) { return !waiting.socket; });
    if (os::unique_fd socket = local.accept()) visitors.push_back({std::move(socket)});
    if (visitors.size() > max_visitors) visitors.pop_front();
  }
}

}  // namespace space::cli
