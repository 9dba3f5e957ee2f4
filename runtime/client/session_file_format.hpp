// The file that a session is exported to: an OCI image layout as tar. See docs/export.md.
#pragma once

#include "runtime/client/template_source_image.hpp"

namespace space {

struct session_image {
  pb::Session settings;
  image_layer base;     // The template.
  image_layer changes;  // What the session made of it.
};

result<> write_session_image(const session_image& contents, const archive::sink& output);

/// Verifies all but the two layers' digests, which it returns for the caller to check.
result<session_image> read_session_image(const std::string& path);

}  // namespace space
