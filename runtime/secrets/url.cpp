#include "runtime/secrets/url.hpp"

#include <curl/curl.h>

#include <algorithm>

#include "runtime/egress/address.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::secrets {
namespace {

std::string part_of(CURLU* url, CURLUPart which) {
  char* text = nullptr;
  if (::curl_url_get(url, which, &text, 0) != CURLUE_OK) return "";
  const std::unique_ptr<char, void (*)(void*)> owner(text, ::curl_free);
  return text;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && egress::parse_address(host));
}

}  // namespace

std::string encode_form(const form& fields) {
  std::string text;
  for (const auto& [name, value] : fields) {
    text += concat(text.empty() ? "" : "&", egress::percent_encoded(name), '=',
                   egress::percent_encoded(value));
  }
  return text;
}

result<form> decode_form(std::string_view text) {
  std::string spaced(trim(text));
  std::ranges::replace(spaced, '+', ' ');
  form fields;
  for (const std::string_view pair : split(spaced, "&")) {
    const size_t equals = pair.find('=');
    const std::string name = egress::percent_decoded(pair.substr(0, equals));
    const std::string_view value = equals == std::string_view::npos ? "" : pair.substr(equals + 1);
    if (!fields.emplace(name, egress::percent_decoded(value)).second)
      return fail(code::INVALID, in_quotes(name), " is there twice");
  }
  return fields;
}

std::string field(const form& fields, const std::string& name) {
  const auto found = fields.find(name);
  return found == fields.end() ? "" : found->second;
}

result<web_place> parse_url(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(::curl_url(), ::curl_url_cleanup);
  // Browsers take a backslash for a slash, and so would find another host.
  if (url.size() > max_url_bytes || !is_visible_ascii(url) || url.find('\\') != std::string::npos ||
      ::curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK)
    return fail(code::INVALID, "is not a URL such as https://login.example.com/token");
  if (!part_of(parsed.get(), CURLUPART_USER).empty() || url.find('#') != std::string::npos)
    return fail(code::INVALID, "cannot have a user, a password or a #fragment");
  const std::string scheme = part_of(parsed.get(), CURLUPART_SCHEME);
  std::string host = lower_case(part_of(parsed.get(), CURLUPART_HOST));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  web_place place{host, scheme == "https", is_loopback(host)};
  if (place.is_tls || (scheme == "http" && place.is_loopback)) return place;
  return fail(code::INVALID, "must be https://, or http:// on loopback");
}

result<> check_redirect_uri(const std::string& uri) {
  const auto place = parse_url(uri);
  if (place && place->is_loopback && !place->is_tls) return {};
  return fail(code::INVALID, "must be on loopback, such as http://127.0.0.1:8085/callback");
}

bool is_visible_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char each) { return each > ' ' && each <= '~'; });
}

}  // namespace space::secrets
