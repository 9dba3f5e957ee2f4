#include "runtime/secrets/pending_logins.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"
#include "runtime/secrets/same_secret.hpp"

namespace space::secrets {
namespace {

constexpr int64_t code_lifetime_ms = 10 * 60'000;
constexpr int64_t max_device_lifetime_ms = 30 * 60'000;
constexpr int64_t min_interval_ms = 200;
constexpr int64_t max_outage_interval_ms = 60'000;
constexpr int64_t slow_down_ms = 5000;  // RFC 8628, 3.5.
constexpr size_t max_query_bytes = 16 << 10;

std::string host_in(const std::string& url) { return parse_url(url).value_or(web_place()).host; }

}  // namespace

result<pb::Login> pending_logins::begin(const std::string& tenant, goal wanted,
                                        const std::string& redirect_uri) {
  const oauth_client& client = *wanted.client;
  const provider& settings = client.settings;
  login begun{.tenant = tenant, .wanted = std::move(wanted)};
  int64_t lifetime_ms = code_lifetime_ms;
  if (redirect_uri.empty() || settings.authorization_url.empty()) {
    if (settings.device_url.empty()) {
      return fail(code::UNSUPPORTED, settings.name,
                  " has no device_url in the node's config, so log in with a browser");
    }
    auto& device = begun.by_device.emplace(SPACE_TRY(client.begin_device(begun.wanted.scopes)));
    if (device.lifetime_ms != 0) lifetime_ms = std::min(device.lifetime_ms, max_device_lifetime_ms);
    device.interval_ms = std::clamp(device.interval_ms, min_interval_ms, max_device_lifetime_ms);
    begun.next_poll_unix_ms = unix_ms_now() + device.interval_ms;
    begun.shown.set_url(device.url);
    begun.shown.set_user_code(device.user_code);
    begun.shown.set_wait_ms(static_cast<uint64_t>(device.interval_ms));
  } else {
    if (const auto fit = check_redirect_uri(redirect_uri); !fit)
      return within(fit.error(), "the redirect URI");
    begun.by_code = {redirect_uri_for(settings, redirect_uri), random_hex(32), random_hex(64)};
    begun.shown.set_url(client.authorization_url(begun.by_code, begun.wanted.scopes));
  }
  begun.shown.set_id(random_hex(32));
  begun.shown.set_expires_unix_ms(unix_ms_now() + lifetime_ms);
  pb::Login shown = begun.shown;
  keep(std::move(begun));
  return shown;
}

result<pending_logins::progress> pending_logins::advance(const std::string& tenant,
                                                         const pb::FinishLogin& request) {
  if (request.redirect_query().size() > max_query_bytes)
    return fail(code::LIMIT, "the redirect is over ", max_query_bytes >> 10, " KiB");
  const auto redirect = decode_form(request.redirect_query());
  if (!redirect) return within(redirect.error(), "the redirect");

  std::unique_lock lock(mutex_);
  const int64_t now = unix_ms_now();
  const auto found = std::ranges::find_if(logins_, [&](const login& each) {
    return each.tenant == tenant && each.shown.id() == request.login() &&
           now < each.shown.expires_unix_ms();
  });
  if (found == logins_.end())
    return fail(code::NOT_FOUND, "login not found: it is over or has expired");
  if (now < found->next_poll_unix_ms) {
    found->shown.set_wait_ms(static_cast<uint64_t>(found->next_poll_unix_ms - now));
    return progress{found->shown};
  }
  // Any web page can send a browser to the client's port, so a stray visit ends nothing.
  if (!found->by_device && !is_same_secret(field(*redirect, "state"), found->by_code.state))
    return fail(code::INVALID, "the redirect's state is not that of this login");
  login taken = std::move(*found);
  logins_.erase(found);
  lock.unlock();
  return taken.by_device ? poll(std::move(taken)) : redeem(taken, *redirect);
}

result<pending_logins::progress> pending_logins::redeem(const login& taken, const form& redirect) {
  const oauth_client& client = *taken.wanted.client;
  const provider& settings = client.settings;
  if (!settings.issuer.empty() && field(redirect, "iss") != settings.issuer) {
    return fail(code::DENIED, "the redirect's iss is ",
                redirect.contains("iss") ? in_quotes(field(redirect, "iss")) : "missing",
                ", but the issuer of ", settings.name, " is ", settings.issuer);
  }
  // Some providers take any path on loopback, but say who they are.
  if (settings.may_be_mixed_up && redirect.contains("iss") &&
      host_in(field(redirect, "iss")) != host_in(settings.authorization_url)) {
    return fail(code::DENIED, "the redirect's iss is ", in_quotes(field(redirect, "iss")),
                "; if that is the issuer of ", settings.name, ", say so in the node's config");
  }
  if (redirect.contains("error"))
    return fail(code::DENIED, settings.name, " answered ", error_text(redirect));
  if (field(redirect, "code").empty()) return fail(code::PROTOCOL, "the redirect has no code");
  const auto issued = client.redeem(taken.by_code, field(redirect, "code"));
  if (!issued) return failure(issued.error().cause);
  return progress{taken.shown, taken.wanted, *issued};
}

result<pending_logins::progress> pending_logins::poll(login taken) {
  using kind = oauth_client::refusal::kind;
  const auto issued = taken.wanted.client->poll(*taken.by_device);
  taken.shown.clear_wait_ms();
  if (issued) return progress{taken.shown, taken.wanted, *issued};
  int64_t& interval_ms = taken.by_device->interval_ms;
  if (issued.error().is == kind::slow_down) {
    interval_ms += slow_down_ms;
  } else if (issued.error().is == kind::outage) {
    interval_ms = std::max(interval_ms, std::min(2 * interval_ms, max_outage_interval_ms));
  } else if (issued.error().is != kind::pending) {
    return failure(issued.error().cause);
  }
  taken.next_poll_unix_ms = unix_ms_now() + interval_ms;
  taken.shown.set_wait_ms(static_cast<uint64_t>(interval_ms));
  progress waiting{taken.shown};
  keep(std::move(taken));
  return waiting;
}

void pending_logins::keep(login waiting) {
  const std::lock_guard lock(mutex_);
  const int64_t now = unix_ms_now();
  logins_.remove_if([&](const login& each) { return each.shown.expires_unix_ms() <= now; });
  if (std::cmp_greater_equal(std::ranges::count(logins_, waiting.tenant, &login::tenant),
                             max_pending))
    logins_.erase(std::ranges::find(logins_, waiting.tenant, &login::tenant));
  logins_.push_back(std::move(waiting));
}

}  // namespace space::secrets
