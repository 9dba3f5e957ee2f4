#include "runtime/secrets/oauth_client.hpp"

#include <openssl/sha.h>

#include <algorithm>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/secret_rules.hpp"

namespace space::secrets {
namespace {

using refusal = oauth_client::refusal;
using answer = form_poster::answer;

constexpr size_t max_error_bytes = 300;
constexpr size_t max_user_code_bytes = 64;
constexpr double max_seconds = 10 * 365 * 86'400.0;
constexpr int64_t default_interval_ms = 5000;

std::string challenge_for(const std::string& verifier) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  ::SHA256(reinterpret_cast<const unsigned char*>(verifier.data()), verifier.size(),
           reinterpret_cast<unsigned char*>(digest.data()));
  std::string text = egress::to_base64(digest);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

/// Zero if it is missing or makes no sense.
int64_t milliseconds_in(const form& fields, const std::string& name) {
  const double seconds = to_number<double>(field(fields, name)).value_or(0);
  return seconds > 0 ? static_cast<int64_t>(std::min(seconds, max_seconds) * 1000) : 0;
}

/// By name first: Google's "pending" is a 428, and GitHub's errors are all 200.
refusal::kind kind_of(const answer& given) {
  const std::string name = field(given.fields, "error");
  if (name == "authorization_pending") return refusal::kind::pending;
  if (name == "slow_down") return refusal::kind::slow_down;
  if (given.status >= 500 || given.status == 429 || given.status == 408 ||
      name == "temporarily_unavailable" || name == "server_error")
    return refusal::kind::outage;
  if (name == "invalid_grant" || name == "bad_refresh_token") return refusal::kind::grant_is_over;
  return refusal::kind::other;
}

bool refuses_client(const result<answer>& given) {
  if (!given || kind_of(*given) != refusal::kind::other) return false;
  const std::string name = field(given->fields, "error");
  return name == "invalid_client" || name == "unauthorized_client" || given->status == 401;
}

bool succeeded(const answer& given) {
  return given.status / 100 == 2 && field(given.fields, "error").empty();
}

/// A device's poll counts too, or each would try every way again, and be told to slow down.
bool accepts_client(const result<answer>& given) {
  return given && (succeeded(*given) || kind_of(*given) == refusal::kind::pending ||
                   kind_of(*given) == refusal::kind::slow_down);
}

/// RFC 6749, 7.1. Providers have many words for a bearer token, so only these are told apart.
bool needs_proof_of_possession(const form& fields) {
  const std::string type = lower_case(field(fields, "token_type"));
  return type == "dpop" || type == "mac" || type == "pop";
}

result<std::string> access_token_in(const form& fields) {
  if (!needs_proof_of_possession(fields)) return parse_value(field(fields, "access_token"));
  return fail(code::UNSUPPORTED, "its token_type is ", field(fields, "token_type"), ", not Bearer");
}

/// Unlike an endpoint, it may have a fragment.
bool is_page_url(const std::string& url) {
  return url.size() <= max_url_bytes && is_visible_ascii(url) &&
         parse_url(url.substr(0, url.find('#'))).has_value();
}

/// Some servers quote the token that they refuse.
void hide(const std::string& secret, form& fields) {
  for (auto& [name, text] : fields) {
    for (size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos;
         at += 3)
      text.replace(at, secret.size(), "***");
  }
}

}  // namespace

std::string error_text(const form& fields) {
  std::string text = field(fields, fields.contains("error") ? "error" : "error_code");
  if (const std::string more = field(fields, "error_description"); !more.empty())
    text += concat(text.empty() ? "" : ": ", more);
  return printable(text.substr(0, max_error_bytes));
}

form oauth_client::extra_parameters(const std::vector<std::string>& scopes) const {
  form fields;
  for (const std::string_view pair : settings.parameters) {
    const size_t equals = pair.find('=');
    fields.emplace(trim(pair.substr(0, equals)), trim(pair.substr(equals + 1)));
  }
  for (const std::string& scope : scopes)
    fields["scope"] += scope == scopes.front() ? scope : ' ' + scope;
  return fields;
}

result<answer> oauth_client::post(const std::string& url, form fields) const {
  const std::string& id = settings.client_id;
  const std::string& secret = settings.client_secret;
  if (secret.empty() ||
      (settings.authenticates_only_for_tokens && !fields.contains("grant_type"))) {
    fields["client_id"] = id;
    return web_.post(url, fields, "");
  }
  // Many servers take the client's secret only one way: in the form, as Basic with the escapes of
  // RFC 6749, or as Basic without. A request whose client is refused spends no grant.
  form with_client = fields;
  with_client.insert({{"client_id", id}, {"client_secret", secret}});
  std::vector<std::string> ways{
      "", concat(egress::percent_encoded(id), ':', egress::percent_encoded(secret))};
  if (ways.back() != concat(id, ':', secret)) ways.push_back(concat(id, ':', secret));
  const size_t first = way_that_worked_;
  for (size_t tried = 0;; ++tried) {
    const size_t way = (first + tried) % ways.size();
    result<answer> given = web_.post(url, way == 0 ? with_client : fields, ways[way]);
    if (accepts_client(given)) way_that_worked_ = way;
    if (!refuses_client(given) || tried + 1 == ways.size()) return given;
  }
}

oauth_client::reply oauth_client::ask(const std::string& url, const form& fields) const {
  result<answer> given = post(url, fields);
  if (!given) return tl::unexpected(refusal{refusal::kind::outage, given.error()});
  if (succeeded(*given)) return given->fields;

  const refusal::kind kind = kind_of(*given);
  hide(settings.client_secret, given->fields);
  for (const char* name : {"code", "code_verifier", "device_code", "refresh_token", "token"})
    hide(field(fields, name), given->fields);
  const std::string said = error_text(given->fields);
  return tl::unexpected(
      refusal{kind,
              {kind == refusal::kind::outage ? code::PROTOCOL : code::DENIED,
               concat(settings.name, " answered ",
                      said.empty() ? concat("with HTTP status ", given->status) : said)}});
}

oauth_client::issue oauth_client::ask_for_tokens(const form& fields) const {
  pb::Tokens tokens;
  tokens.set_issued_unix_ms(unix_ms_now());
  const reply given = ask(settings.token_url, fields);
  if (!given) return tl::unexpected(given.error());
  const auto access_token = access_token_in(*given);
  if (!access_token) {
    return tl::unexpected(refusal{
        refusal::kind::other,
        {code::PROTOCOL,
         concat(settings.name, " sent no usable access_token: ", access_token.error().message)},
        field(*given, "refresh_token")});
  }
  tokens.set_access_token(*access_token);
  tokens.set_refresh_token(field(*given, "refresh_token"));
  tokens.set_lifetime_ms(milliseconds_in(*given, "expires_in"));
  if (const auto scopes = parse_scopes({field(*given, "scope")}))
    tokens.mutable_scopes()->Assign(scopes->begin(), scopes->end());
  return tokens;
}

std::string oauth_client::authorization_url(const code_request& request,
                                            const std::vector<std::string>& scopes) const {
  form fields = extra_parameters(scopes);
  fields.insert({{"response_type", "code"},
                 {"client_id", settings.client_id},
                 {"redirect_uri", request.redirect_uri},
                 {"state", request.state},
                 {"code_challenge", challenge_for(request.verifier)},
                 {"code_challenge_method", "S256"}});
  const std::string& url = settings.authorization_url;
  return concat(url, url.find('?') == std::string::npos ? '?' : '&', encode_form(fields));
}

oauth_client::issue oauth_client::redeem(const code_request& request,
                                         const std::string& authorization_code) const {
  return ask_for_tokens({{"grant_type", "authorization_code"},
                         {"code", authorization_code},
                         {"redirect_uri", request.redirect_uri},
                         {"code_verifier", request.verifier}});
}

result<oauth_client::device_request> oauth_client::begin_device(
    const std::vector<std::string>& scopes) const {
  form fields = extra_parameters(scopes);
  // These two are for a browser.
  fields.erase("access_type");
  fields.erase("prompt");
  fields["client_id"] = settings.client_id;
  const reply given = ask(settings.device_url, fields);
  if (!given) return failure(given.error().cause);
  device_request request{.device_code = field(*given, "device_code"),
                         .user_code = field(*given, "user_code"),
                         .lifetime_ms = milliseconds_in(*given, "expires_in"),
                         .interval_ms = milliseconds_in(*given, "interval")};
  if (request.interval_ms == 0) request.interval_ms = default_interval_ms;
  // The last is Google's.
  for (const char* name : {"verification_uri_complete", "verification_uri", "verification_url"}) {
    if (request.url.empty() && is_page_url(field(*given, name))) request.url = field(*given, name);
  }
  if (request.device_code.empty() || request.url.empty() || request.user_code.empty() ||
      request.user_code.size() > max_user_code_bytes) {
    return fail(code::PROTOCOL, settings.name,
                " sent no usable device_code, user_code and https:// verification_uri");
  }
  request.user_code = printable(request.user_code);
  return request;
}

oauth_client::issue oauth_client::poll(const device_request& request) const {
  return ask_for_tokens({{"grant_type", "urn:ietf:params:oauth:grant-type:device_code"},
                         {"device_code", request.device_code}});
}

oauth_client::issue oauth_client::refresh(const std::string& refresh_token) const {
  return ask_for_tokens({{"grant_type", "refresh_token"}, {"refresh_token", refresh_token}});
}

result<> oauth_client::revoke(const std::string& access_token,
                              const std::string& refresh_token) const {
  if (settings.revocation_url.empty()) return {};
  const bool has_refresh = !refresh_token.empty();
  const reply given = ask(settings.revocation_url,
                          {{"token", has_refresh ? refresh_token : access_token},
                           {"token_type_hint", has_refresh ? "refresh_token" : "access_token"}});
  if (!given) return failure(given.error().cause);
  return {};
}

}  // namespace space::secrets
