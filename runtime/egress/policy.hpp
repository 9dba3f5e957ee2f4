// What a session may reach, and why. Pure: every decision is a value with its reason.
#pragma once

#include <memory>
#include <optional>

#include "runtime/egress/address.hpp"
#include "runtime/egress/scrubber.hpp"
#include "runtime/secrets/secret.hpp"

namespace space::egress {

using shared_secret = std::shared_ptr<const secrets::secret>;

struct grant {
  egress::rule rule;
  std::string source;    // "policy NAME", "secret NAME", or empty for the session's own.
  shared_secret secret;  // Put into the requests that the rule admits.
};

/// Which private addresses a tenant's rules can open.
struct ceiling {
  bool has_all = false;
  std::vector<network> networks;
};

struct permissions {
  std::vector<grant> grants;
  std::vector<shared_secret> secrets;  // In the session's order. Null for one that was removed.
  std::vector<shared_secret> former_secrets;  // No longer put in, and still scrubbed.
  std::string lapsed;  // Why a secret or policy of the session gives nothing.
  egress::ceiling ceiling;
  std::string purpose;
};

struct refusal {
  std::string reason;
  std::string rule;  // That would allow it, if one would.
};

struct http_request {
  bool is_tls = false;
  std::string_view method;
  std::string_view path;
  bool overrides_method = false;  // By a header, which some servers obey, or by an upgrade.
  bool overrides_path = false;
};

struct approval {
  const grant* by = nullptr;
  std::vector<shared_secret> secrets;  // That may be put in.
};

/// An address that a name led to.
struct located {
  address place;
  bool is_own = false;       // Of the node itself.
  bool is_reserved = false;  // The port is one of SPACE's own.
};

/// Permissions as they bear on one destination.
class passage {
 public:
  enum class handling { denied, opaque, inspected };

  passage(std::shared_ptr<const permissions> all, destination to);

  /// For an opaque one.
  const grant& opened_by() const { return *grants_.front(); }

  tl::expected<approval, refusal> decide(const http_request& request) const;
  std::optional<refusal> check(const grant& by, const located& found) const;

  /// For a denied one, which spoke HTTP or something else.
  refusal refuse(bool is_http) const;

  /// For an inspected one that cannot be inspected.
  refusal needs_opaque(std::string_view cause) const;

  const std::string& purpose() const { return all_->purpose; }
  bool has_secret(const std::string& name) const;

  const destination target;
  handling handled = handling::denied;
  std::shared_ptr<const needles> scrubbed;  // Null if responses need no scrubbing.

 private:
  std::string http_rule() const;

  std::shared_ptr<const permissions> all_;
  std::vector<const grant*> grants_;  // Exact names first.
};

}  // namespace space::egress
