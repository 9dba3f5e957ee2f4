// What the launcher changes in CRIU's images, so that they restore in any sandbox. Only this node's
// own CRIU ever writes them: no request brings an image in.
#pragma once

#include "messages/criu.pb.h"
#include "runtime/os/fd.hpp"

namespace space::launcher {

/// Where, in CRIU's workshop, the images look for the ids of the sandbox that is being restored.
constexpr const char* id_maps_name = "id-maps.img";

/// After a dump. Completes `manifest`, and stores it.
result<> finish_images(int images, pb::criu::Manifest manifest);

result<pb::criu::Manifest> read_manifest(int images);

std::string id_maps_image(const pb::criu::Manifest& manifest, uid_t first_host_id);

/// CRIU can rebuild a session only from its leader down, or for PID 1's children, while a sandbox's
/// orphans are a shepherd's. So an orphan becomes a child of its session's leader, or, if that has
/// ended, joins the session of PID 1. Parents come before their children, here and in the result.
std::vector<pb::criu::Process> with_restorable_sessions(std::vector<pb::criu::Process> tree);

}  // namespace space::launcher
