// Where every template has the node's authority, and how programs are told of it.
#pragma once

#include <array>
#include <utility>

namespace space::trust {

constexpr const char* authority_path = "/etc/space/ca.pem";

/// A link to the system's bundle, so that what is added to that later counts too.
constexpr const char* bundle_path = "/etc/space/ca-bundle.pem";

/// For the stacks that bring roots of their own.
constexpr std::array<std::pair<const char*, const char*>, 6> variables{{
    {"DENO_CERT", authority_path},
    {"HTTPLIB2_CA_CERTS", bundle_path},
    {"NODE_EXTRA_CA_CERTS", authority_path},
    {"PIP_CERT", bundle_path},
    {"REQUESTS_CA_BUNDLE", bundle_path},
    {"SSL_CERT_FILE", bundle_path},
}};

}  // namespace space::trust
