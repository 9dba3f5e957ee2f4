#include "runtime/secrets/provider.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"
#include "runtime/secrets/secret_rules.hpp"
#include "runtime/secrets/url.hpp"

namespace space::secrets {
namespace {

constexpr size_t max_scopes = 64;
constexpr size_t max_scope_bytes = 256;

constexpr std::string_view own_parameters =
    "response_type response_mode client_id redirect_uri scope state code_challenge "
    "code_challenge_method";

void apply_google_preset(provider& into) {
  const auto fill = [](std::string& setting, std::string_view preset) {
    if (setting.empty()) setting = preset;
  };
  fill(into.authorization_url, "https://accounts.google.com/o/oauth2/v2/auth");
  fill(into.token_url, "https://oauth2.googleapis.com/token");
  fill(into.device_url, "https://oauth2.googleapis.com/device/code");
  fill(into.revocation_url, "https://oauth2.googleapis.com/revoke");
  if (into.hosts.empty()) into.hosts = {"https://*.googleapis.com"};
  // Google sends a refresh token only for offline access, and only when it has asked for consent.
  for (const std::string_view preset : {"access_type=offline", "prompt=consent"}) {
    const std::string_view key = preset.substr(0, preset.find('=') + 1);
    if (std::ranges::none_of(into.parameters, [&](auto& each) { return each.starts_with(key); }))
      into.parameters.emplace_back(preset);
  }
  into.needs_scopes = true;
  into.authenticates_only_for_tokens = true;
  into.revokes_all_logins = true;
}

/// Providers take any port of a loopback address, so only this tells two redirect URIs apart.
std::string redirect_path_of(const provider& settings) {
  const std::string uri = redirect_uri_for(settings, "http://127.0.0.1/callback");
  const std::string place = uri.substr(0, uri.find('?'));
  const size_t start = place.find('/', std::string_view("http://").size());
  return start == std::string::npos ? "/" : place.substr(start);
}

}  // namespace

result<provider> make_provider(const std::string& name, const provider_settings& given) {
  const auto at = [&](std::string_view key, const error& cause) {
    return within(cause, "oauth.", printable(name), '.', key);
  };
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '-' || each == '_';
  };
  if (name.empty() || !std::ranges::all_of(name, is_plain)) {
    return fail(code::INVALID, "oauth.", printable(name),
                ": a provider's name is letters, digits, - and _");
  }
  provider made{given, name};
  if (name == "google") {
    apply_google_preset(made);
    if (made.client_secret.empty())
      return at("client_secret",
                {code::INVALID, "is missing; Google gives one with the client id"});
  }
  if (made.client_id.empty()) return at("client_id", {code::INVALID, "is missing"});
  if (made.token_url.empty())
    return at("token_url", {code::INVALID, "is missing; only google has a preset"});
  if (made.authorization_url.empty() && made.device_url.empty())
    return at("authorization_url", {code::INVALID, "is missing, and so is device_url"});
  for (const auto& [key, url] : {std::pair("authorization_url", made.authorization_url),
                                 {"token_url", made.token_url},
                                 {"device_url", made.device_url},
                                 {"revocation_url", made.revocation_url},
                                 {"issuer", made.issuer}}) {
    if (const auto parsed = parse_url(url); !parsed && !url.empty()) return at(key, parsed.error());
  }
  if (const auto fit = check_redirect_uri(made.redirect_uri); !fit && !made.redirect_uri.empty())
    return at("redirect_uri", fit.error());
  for (const std::string& parameter : made.parameters) {
    const std::string key = lower_case(trim(parameter.substr(0, parameter.find('='))));
    if (std::ranges::count(split(own_parameters, " "), key) != 0)
      return at("parameters", {code::INVALID, key + " is for the node to set"});
  }
  if (const auto scopes = parse_scopes(made.scopes); !scopes) return at("scopes", scopes.error());
  if (const auto hosts = parse_hosts(made.hosts); !hosts) return at("hosts", hosts.error());
  return made;
}

result<std::vector<provider>> make_providers(
    const std::map<std::string, provider_settings>& given) {
  std::vector<provider> all;
  all.reserve(given.size());
  for (const auto& [name, settings] : given)
    all.push_back(SPACE_TRY(make_provider(name, settings)));
  const auto are_rivals = [](const provider& one, const provider& other) {
    return !one.authorization_url.empty() && !other.authorization_url.empty() &&
           (one.authorization_url != other.authorization_url || one.token_url != other.token_url);
  };
  for (provider& each : all) {
    each.may_be_mixed_up =
        each.issuer.empty() &&
        std::ranges::any_of(all, [&](const provider& other) { return are_rivals(each, other); });
  }
  for (const provider& each : all) {
    for (const provider& other : all) {
      if (each.may_be_mixed_up && are_rivals(each, other) &&
          redirect_path_of(each) == redirect_path_of(other)) {
        return fail(code::INVALID, "oauth.", each.name,
                    ": its redirects cannot be told from those of ", other.name,
                    "; set its issuer, or a redirect_uri with a path of its own");
      }
    }
  }
  return all;
}

std::string redirect_uri_for(const provider& settings, const std::string& offered) {
  if (!settings.redirect_uri.empty()) return settings.redirect_uri;
  if (!settings.may_be_mixed_up) return offered;
  const std::string place = offered.substr(0, offered.find('?'));
  return concat(place, place.ends_with('/') ? "" : "/", settings.name,
                offered.substr(place.size()));
}

result<std::vector<std::string>> parse_scopes(const std::vector<std::string>& typed) {
  std::vector<std::string> scopes;
  for (const std::string& several : typed) {
    for (const std::string_view scope : split(several, ", \t\r\n")) {
      if (scope.size() > max_scope_bytes || !is_visible_ascii(scope))
        return fail(code::INVALID, in_quotes(scope), " is not a scope");
      if (std::ranges::count(scopes, scope) == 0) scopes.emplace_back(scope);
      if (scopes.size() > max_scopes)
        return fail(code::LIMIT, "a login has at most ", max_scopes, " scopes");
    }
  }
  return scopes;
}

}  // namespace space::secrets
