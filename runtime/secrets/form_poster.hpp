#pragma once

#include "runtime/egress/upstream_proxy.hpp"
#include "runtime/node/config.hpp"
#include "runtime/secrets/url.hpp"

namespace space::secrets {

/// Posts forms to providers, by the node's proxy and trust store. Any thread may call.
class form_poster {
 public:
  struct answer {
    long status = 0;
    form fields;  // The top level of a JSON object, or a form. None if it is neither.
  };

  /// Call it before the process has threads. `roots` is PEM.
  static result<form_poster> make(const config& settings, std::string roots);

  /// Blocks for a bounded time, and follows no redirect. `basic` is USER:PASSWORD, or empty.
  result<answer> post(const std::string& url, const form& fields, const std::string& basic) const;

 private:
  std::optional<egress::upstream_proxy> proxy_;
  std::string roots_;
};

}  // namespace space::secrets
