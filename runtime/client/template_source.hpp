// The client's side of a template import. docs/templates.md lists the kinds of source.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/client/client.hpp"

namespace space {

/// Sends `source` ("-" is stdin) to the node, and blocks until the template exists. `overrides`
/// go over an image's own defaults. A `total` of 0 is unknown.
result<pb::Template> import_template(
    client& node, const std::string& name, const std::string& source, const pb::Defaults& overrides,
    const std::function<void(uint64_t done, uint64_t total)>& on_progress);

}  // namespace space
