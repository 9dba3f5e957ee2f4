// The client's side of a template import. docs/templates.md lists the kinds of source.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runtime/client/client.hpp"
#include "runtime/client/template_source_kind.hpp"

namespace space {

/// In bytes. A `total` of 0 is unknown.
using progress = std::function<void(uint64_t done, uint64_t total)>;

/// Sends `source` ("-" is stdin) to the node, and blocks until the template exists. `overrides`
/// go over an image's own defaults.
result<pb::Template> import_template(client& node, const std::string& name,
                                     const std::string& source, const pb::Defaults& overrides,
                                     const pb::Startup& startup, const progress& on_progress);

/// The same for layers from anywhere.
result<pb::Template> import_template(client& node, const std::string& name, layer_feed feed,
                                     const pb::Defaults& overrides, const pb::Startup& startup,
                                     const progress& on_progress);

/// The same for a feed whose request is complete.
result<pb::Template> send_template(client& node, const layer_feed& feed,
                                   const progress& on_progress);

}  // namespace space
