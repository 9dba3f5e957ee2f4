#pragma once

#include <atomic>

#include "messages/secrets.pb.h"
#include "runtime/secrets/form_poster.hpp"
#include "runtime/secrets/provider.hpp"

namespace space::secrets {

/// The requests of RFC 6749, 7009, 7636 and 8628 to one provider. Any thread may call, and all
/// but `authorization_url` block. No error holds a token.
class oauth_client {
 public:
  /// Why there are no tokens.
  struct refusal {
    enum class kind { pending, slow_down, grant_is_over, outage, other } is = kind::other;
    error cause;
    std::string refresh_token;  // It came all the same, and has replaced the one that was sent.
  };
  using issue = tl::expected<pb::Tokens, refusal>;

  struct code_request {
    std::string redirect_uri;
    std::string state;
    std::string verifier;
  };

  struct device_request {
    std::string device_code;
    std::string user_code;
    std::string url;
    int64_t lifetime_ms = 0;
    int64_t interval_ms = 0;
  };

  oauth_client(provider of, const form_poster& web) : settings(std::move(of)), web_(web) {}

  std::string authorization_url(const code_request& request,
                                const std::vector<std::string>& scopes) const;
  issue redeem(const code_request& request, const std::string& authorization_code) const;

  result<device_request> begin_device(const std::vector<std::string>& scopes) const;
  issue poll(const device_request& request) const;

  issue refresh(const std::string& refresh_token) const;

  /// The refresh token if there is one, since that ends the whole grant.
  result<> revoke(const std::string& access_token, const std::string& refresh_token) const;

  const provider settings;

 private:
  using reply = tl::expected<form, refusal>;

  result<form_poster::answer> post(const std::string& url, form fields) const;
  reply ask(const std::string& url, const form& fields) const;
  issue ask_for_tokens(const form& fields) const;
  form extra_parameters(const std::vector<std::string>& scopes) const;

  const form_poster& web_;
  mutable std::atomic<size_t> way_that_worked_ = 0;
};

using oauth_clients = std::map<std::string, oauth_client>;

/// The `error` and `error_description` of a provider, fit to show.
std::string error_text(const form& fields);

}  // namespace space::secrets
