// An image in a registry as the source of a template.
#pragma once

#include "runtime/client/template_source_kind.hpp"
#include "runtime/registry/login.hpp"

namespace space::registry {

/// Reads the manifests. The feed streams the layers from the registry, and keeps `notify`.
result<layer_feed> pull(const reference& name, const notifier& notify);

/// Pulls, unless `source` is a file or looks like the name of one.
result<layer_feed> open_file_or_image(const std::string& source, const notifier& notify);

}  // namespace space::registry
