// The heads that the proxy sends in place of those that it reads. Pure.
#pragma once

#include "runtime/egress/byte_range.hpp"
#include "runtime/egress/http_parser.hpp"
#include "runtime/egress/policy.hpp"

namespace space::egress {

/// With its query, and without the scheme and host of an absolute one.
std::string_view local_target(const message_head& request);

http_request facts_of(const message_head& request, bool is_tls);

/// Why the request is not for the destination that the sandbox connected to, if it is not.
std::optional<refusal> check_authority(const message_head& request, const destination& target);

struct outgoing_request {
  std::string head;
  std::vector<std::string> secrets_used;
  bool may_upgrade = false;
};

/// `proxy_lines` are given for a proxy that wants an absolute URL.
outgoing_request rewrite_request(const message_head& request, const destination& target,
                                 std::span<const shared_secret> secrets, const needles* scrubbed,
                                 const std::string* proxy_lines);

struct outgoing_response {
  std::string head;
  bool inflates = false;
  bool is_chunked = false;
  bool keeps_alive = false;
  excerpt part;
};

/// Fails if the body would have to be scrubbed and cannot be.
result<outgoing_response> rewrite_response(const message_head& response, bool has_body,
                                           const message_head& request, const needles* scrubbed);

/// A whole response of SPACE's own. `status` is a code and its phrase.
std::string own_response(std::string_view status, const std::string& body,
                         const message_head& request, bool keeps_alive);

}  // namespace space::egress
