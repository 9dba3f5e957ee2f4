// The launcher's part in keeping templates.
#pragma once

#include "messages/launcher.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Reads the layers from `input` into a new subvolume named `draft`, and makes that durable.
/// An archive is hostile, so this is done by a child that is confined like a sandbox.
result<pb::Template> unpack_draft(const host& here, const std::string& draft,
                                  const pb::UnpackTemplate& request, int input);

/// Where that digest is there already, the draft is deleted instead.
result<> publish_draft(const host& here, const std::string& draft, const std::string& digest);

}  // namespace space::launcher
