// What the handler of a request works with.
#pragma once

#include "runtime/e2b/exchange.hpp"
#include "runtime/e2b/node_link.hpp"
#include "runtime/e2b/passes.hpp"

namespace space::e2b {

/// For a request that has shown an API key.
struct api_context {
  exchange& http;
  node_link& node;
  passes& issuer;
  const pb::ApiKey& key;
  const std::string& domain;
};

/// For a request into one sandbox.
struct sandbox_context {
  exchange& http;
  node_link& node;
  const pb::Session& session;
  std::string user;  // Empty is the session's.

  /// A relative path starts in the session's working directory. For another user than its own, or
  /// if it has none, that is the user's home.
  std::string resolve(const std::string& path) const {
    const pb::Defaults& usual = session.defaults();
    if (path.starts_with('/') || path == "~" || path.starts_with("~/")) return path;
    const bool is_home = usual.workdir().empty() || (!user.empty() && user != usual.user());
    return concat(is_home ? "~" : ".", path.empty() ? "" : "/", path);
  }
};

}  // namespace space::e2b
