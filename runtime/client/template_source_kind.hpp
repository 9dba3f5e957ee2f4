// Tells the kinds of template source apart, and makes each a stream of layers.
#pragma once

#include "runtime/archive/stream.hpp"

namespace space {

struct layer_feed {
  pb::ImportTemplate request;  // Its defaults and layers.
  uint64_t total_bytes = 0;    // Zero is unknown.
  /// Writes the layers as they are stored, one after another. Call it once.
  std::function<result<>(const archive::sink&)> send;
};

/// A root filesystem as one tar stream.
layer_feed feed_tree(uint64_t total_bytes, decltype(layer_feed::send) send);

/// `path` is "-" for stdin. Of a root filesystem tarball, this reads only the start.
result<layer_feed> open_template_source(const std::string& path);

}  // namespace space
