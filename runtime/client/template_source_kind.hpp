// Tells the kinds of template source apart, and makes each a stream of layers.
#pragma once

#include "runtime/client/template_source_image.hpp"

namespace space {

struct layer_feed {
  pb::ImportTemplate request;  // Its defaults and layers.
  uint64_t total_bytes = 0;    // Zero is unknown.
  /// Writes the layers as they are stored, one after another. Call it once.
  std::function<result<>(const archive::sink&)> send;
};

/// A root filesystem as one tar stream.
layer_feed feed_tree(uint64_t total_bytes, decltype(layer_feed::send) send);

layer_feed feed_image(image chosen);

/// $TMPDIR, or /var/tmp: /tmp may be memory, and images are large.
std::string scratch_folder();
result<os::unique_fd> unnamed_file();

/// `path` is "-" for stdin. Of a root filesystem tarball, this reads only the start.
result<layer_feed> open_template_source(const std::string& path);

}  // namespace space
