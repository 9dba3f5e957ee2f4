// An image that the user's own Docker, Podman or Buildah makes, as the source of a template.
#pragma once

#include <optional>

#include "runtime/client/template_source_kind.hpp"

namespace space::registry {

struct build_order {
  std::string folder;
  std::optional<std::string> file;
  std::optional<std::string> target;
  std::vector<std::string> arguments;  // NAME=VALUE
  std::optional<std::string> builder;
  std::vector<std::string> more_options;  // For its `build`.
};

/// Blocks. All that the builder prints goes to stderr.
result<layer_feed> build(const build_order& order);

}  // namespace space::registry
