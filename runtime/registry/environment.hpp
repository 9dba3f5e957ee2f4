// What the user has set up for other container tools: proxies, authorities and where logins are.
#pragma once

#include <optional>
#include <vector>

#include "runtime/client/tls.hpp"
#include "runtime/egress/upstream_proxy.hpp"
#include "runtime/registry/url.hpp"

namespace space::registry {

/// By HTTPS_PROXY, HTTP_PROXY and NO_PROXY, in either case. None for loopback.
result<std::optional<egress::upstream_proxy>> proxy_for(const url& place);

/// The system's authorities, and those in a `certs.d` of Docker's or Podman's for that host.
result<tls_trust> trust_for(const url& place);

/// In the order in which they count. They need not exist.
std::vector<std::string> login_files();

}  // namespace space::registry
