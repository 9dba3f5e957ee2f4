#include "runtime/egress/http_rewrite.hpp"

#include <algorithm>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr auto not_found = std::string_view::npos;
constexpr size_t usual_head_bytes = 512;

bool begins_with(std::string_view text, std::string_view start) {
  return equal_but_for_case(text.substr(0, start.size()), start);
}

/// Empty unless the target is an absolute URL.
std::string_view authority_in(std::string_view target) {
  if (!begins_with(target, "http://") && !begins_with(target, "https://")) return {};
  target.remove_prefix(target.find('/') + 2);
  return target.substr(0, target.find('/'));
}

void add_line(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value).append("\r\n");
}

void add_connection(std::string& head, bool keeps_alive, bool is_http10) {
  if (!keeps_alive || is_http10) add_line(head, "Connection", keeps_alive ? "keep-alive" : "close");
}

/// What comes out of one placeholder is not searched for another.
std::optional<std::string> with_secrets(std::string_view text,
                                        std::span<const shared_secret> secrets,
                                        std::vector<std::string>& used) {
  std::optional<std::string> swapped;
  for (;;) {
    const secrets::secret* first = nullptr;
    size_t start = not_found;
    for (const shared_secret& each : secrets) {
      if (const size_t found = text.find(each->placeholder); found < start) {
        start = found;
        first = each.get();
      }
    }
    if (first == nullptr) return swapped ? swapped->append(text) : swapped;
    if (!swapped) swapped.emplace();
    // A head full of placeholders must not grow into megabytes.
    const bool has_room = swapped->size() < max_head_bytes;
    swapped->append(text.substr(0, start)).append(has_room ? first->value : first->placeholder);
    text.remove_prefix(start + first->placeholder.size());
    if (std::ranges::count(used, first->name) == 0) used.push_back(first->name);
  }
}

std::optional<std::string> header_with_secrets(std::string_view value,
                                               std::span<const shared_secret> secrets,
                                               std::vector<std::string>& used) {
  constexpr std::string_view basic = "Basic ";
  auto swapped = with_secrets(value, secrets, used);
  if (swapped || !begins_with(value, basic)) return swapped;
  swapped = with_secrets(from_base64(trim(value.substr(basic.size()))).value_or(""), secrets, used);
  if (swapped) swapped = concat(value.substr(0, basic.size()), to_base64(*swapped));
  return swapped;
}

/// Whether servers commonly store the header, log it or pass it on. A secret in it could be read
/// back later, in a form or from a host that is not scrubbed.
bool is_kept_by_servers(std::string_view header_name) {
  static const auto beginnings = split(
      "accept access-control- baggage cache-control content- destination dropbox-api-arg expires "
      "forwarded from if- link location origin prefer slug title traceparent tracestate upload- "
      "via x-amz-copy-source x-amz-tagging x-amz-website- x-b3- x-forwarded- x-goog-request-reason "
      "x-ms-blob- x-ms-copy-source x-ms-properties x-ms-tags x-real-ip x-requested-with x-title "
      "x-upload-",
      " ");
  static const auto parts = split(
      "-meta- correlation-id file-name filename idempotency referer request-id trace-context "
      "trace-id user-agent",
      " ");
  std::string name = lower_case(header_name);
  std::ranges::replace(name, '_', '-');
  return std::ranges::any_of(beginnings, [&](auto start) { return name.starts_with(start); }) ||
         std::ranges::any_of(parts, [&](auto part) { return name.find(part) != not_found; });
}

/// Over HTTP/2 or inner TLS, requests would go unseen. Of the rest, only WebSocket is scrubbed.
bool may_upgrade(const message_head& request, bool is_scrubbed) {
  if (!request.upgrades || std::ranges::count(request.headers, field::upgrade, &header::kind) != 1)
    return false;
  const std::string_view protocol = request.find(field::upgrade)->value;
  if (equal_but_for_case(protocol, "websocket")) return true;
  return !is_scrubbed && protocol.find(',') == not_found &&
         std::ranges::none_of(std::array{"h2", "http", "tls"},
                              [&](const char* start) { return begins_with(protocol, start); });
}

std::optional<byte_range> range_of(const message_head& request) {
  const header* range = request.find(field::range);
  return range == nullptr ? std::nullopt : byte_range::parse(range->value);
}

/// What a header becomes on its way to a host whose responses are scrubbed. Nothing drops it.
std::optional<std::string> for_scrubbing(const header& given, const message_head& request,
                                         const needles& scrubbed) {
  if (given.kind == field::accept_encoding) return "identity";
  if (given.kind != field::range) return std::nullopt;
  if (lower_case(given.value).find("bytes") == std::string::npos) return std::string(given.value);
  const auto range = &given == request.find(field::range) ? range_of(request) : std::nullopt;
  return range ? std::optional(range->widened(scrubbed.longest())) : std::nullopt;
}

result<std::optional<byte_range::answer>> narrowing_of(const message_head& response,
                                                       const message_head& request) {
  const auto range = response.status == 206 ? range_of(request) : std::nullopt;
  if (!range) return std::nullopt;
  const header* given = response.find(field::content_range);
  auto narrowed = range->within(given == nullptr ? "" : given->value);
  if (narrowed) return narrowed;
  return fail(code::PROTOCOL, "its Content-Range is malformed");
}

result<bool> must_inflate(const message_head& response) {
  std::string codings;
  for (const header& each : response.headers) {
    if (each.kind == field::content_encoding && !equal_but_for_case(each.value, "identity"))
      codings += lower_case(each.value);
  }
  if (codings.empty()) return false;
  if (codings == "gzip" || codings == "x-gzip" || codings == "deflate") return true;
  return fail(
      code::UNSUPPORTED,
      "its Content-Encoding is none that can be checked for secrets, and was not asked for");
}

}  // namespace

std::string_view local_target(const message_head& request) {
  const std::string_view authority = authority_in(request.target);
  if (authority.empty()) return request.target;
  const std::string_view rest(authority.end(), request.target.end());
  return rest.empty() ? "/" : rest;
}

http_request facts_of(const message_head& request, bool is_tls) {
  const std::string_view target = local_target(request);
  // An upgraded connection carries anything, whatever the method was.
  return {is_tls, request.method, target.substr(0, target.find('?')),
          request.find(field::method_override) != nullptr || may_upgrade(request, false),
          request.find(field::path_override) != nullptr};
}

std::optional<refusal> check_authority(const message_head& request, const destination& target) {
  const std::string_view path = local_target(request);
  if (equal_but_for_case(request.method, "CONNECT") || (!path.starts_with('/') && path != "*"))
    return refusal{"it asks for a tunnel; programs here need no proxy settings", ""};
  const auto agrees = [&](std::string_view authority) {
    if (authority == target.host) return true;
    const auto named = parse_authority(authority);
    return named && named->host == target.host && (named->port == 0 || named->port == target.port);
  };
  const auto mismatch = [&](std::string_view authority) {
    return refusal{
        concat("it names the host ", in_quotes(authority), " on a connection to ", target.text()),
        ""};
  };
  const header* host = request.find(field::host);
  if (host != nullptr && !agrees(host->value)) return mismatch(host->value);
  const std::string_view in_url = authority_in(request.target);
  if (!in_url.empty() && !agrees(in_url)) return mismatch(in_url);
  return std::nullopt;
}

outgoing_request rewrite_request(const message_head& request, const destination& target,
                                 std::span<const shared_secret> secrets, const needles* scrubbed,
                                 const std::string* proxy_lines) {
  outgoing_request out{.may_upgrade = may_upgrade(request, scrubbed != nullptr)};
  std::string& head = out.head;
  head.reserve(usual_head_bytes);
  head.append(request.method).append(" ");
  if (proxy_lines != nullptr) head.append("http://").append(target.text());
  head.append(local_target(request)).append(request.is_http10 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
  if (request.find(field::host) == nullptr)
    add_line(head, "Host", target.has_web_port() ? target.host : target.text());
  for (const header& each : request.headers) {
    const auto& [kind, name, value] = each;
    if (kind == field::connection || (kind == field::upgrade && !out.may_upgrade) ||
        (kind == field::proxy_authorization && proxy_lines != nullptr))
      continue;
    if (scrubbed != nullptr && (kind == field::accept_encoding || kind == field::range ||
                                kind == field::websocket_extensions)) {
      if (const auto changed = for_scrubbing(each, request, *scrubbed))
        add_line(head, name, *changed);
      continue;
    }
    const bool takes_secrets =
        !secrets.empty() && head.size() < 2 * max_head_bytes &&
        (kind == field::authorization || (kind == field::other && !is_kept_by_servers(name)));
    const auto swapped =
        takes_secrets ? header_with_secrets(value, secrets, out.secrets_used) : std::nullopt;
    add_line(head, name, swapped ? *swapped : value);
  }
  if (proxy_lines != nullptr) head += *proxy_lines;
  if (out.may_upgrade) {
    add_line(head, "Connection", "Upgrade");
  } else if (request.is_http10) {
    add_connection(head, request.keeps_alive, true);
  }
  head += "\r\n";
  return out;
}

result<outgoing_response> rewrite_response(const message_head& response, bool has_body,
                                           const message_head& request, const needles* scrubbed) {
  outgoing_response out;
  out.inflates = scrubbed != nullptr && has_body && SPACE_TRY(must_inflate(response));
  const auto narrowed =
      scrubbed != nullptr ? SPACE_TRY(narrowing_of(response, request)) : std::nullopt;
  if (narrowed && out.inflates)
    return fail(code::UNSUPPORTED, "a part of a compressed body cannot be checked for secrets");
  if (narrowed) out.part = narrowed->part;
  out.is_chunked = has_body && (response.is_chunked || out.inflates) && !request.is_http10 &&
                   !response.is_http10;
  const bool keeps_framing = !has_body || (!out.inflates && out.is_chunked == response.is_chunked);
  out.keeps_alive =
      request.keeps_alive && response.keeps_alive && (keeps_framing || out.is_chunked);

  std::string& head = out.head;
  head.reserve(usual_head_bytes);
  head.append(response.is_http10 ? "HTTP/1.0 " : "HTTP/1.1 ");
  head.append(out.part.size == 0 ? "416 Range Not Satisfiable"
                                 : concat(response.status, ' ', response.reason))
      .append("\r\n");
  const header* framing = nullptr;
  for (const header& each : response.headers) {
    if (each.kind == field::content_length || each.kind == field::transfer_encoding) {
      framing = &each;
    } else if (each.kind == field::content_range && narrowed) {
      add_line(head, each.name, narrowed->content_range);
    } else if (each.kind != field::connection &&
               !(each.kind == field::content_encoding && out.inflates)) {
      add_line(head, each.name, each.value);
    }
  }
  if (scrubbed != nullptr) scrubbed->blank_out(head);
  if (keeps_framing && framing != nullptr) {
    const bool is_shortened = narrowed && framing->kind == field::content_length;
    add_line(head, framing->name,
             is_shortened ? concat(out.part.size) : std::string(framing->value));
  }
  if (!keeps_framing && out.is_chunked) add_line(head, "Transfer-Encoding", "chunked");
  if (response.status == 101) add_line(head, "Connection", "Upgrade");
  if (response.status >= 200)
    add_connection(head, out.keeps_alive, request.is_http10 || response.is_http10);
  head += "\r\n";
  return out;
}

std::string own_response(std::string_view status, const std::string& body,
                         const message_head& request, bool keeps_alive) {
  std::string text = concat("HTTP/1.1 ", status, "\r\n");
  add_line(text, "Content-Type", "text/plain; charset=utf-8");
  add_line(text, "X-Content-Type-Options", "nosniff");
  add_line(text, "Cache-Control", "no-store");
  add_line(text, "Content-Length", concat(body.size()));
  if (status.starts_with("403")) add_line(text, "Space-Denied", "1");
  add_connection(text, keeps_alive, request.is_http10);
  return concat(text, "\r\n", request.method == "HEAD" ? "" : body);
}

}  // namespace space::egress
