// The node's side of a template import.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/templates/trust.hpp"

namespace space {

struct imported {
  std::string digest;  // "sha256:…" of the defaults and the uncompressed layers
  uint64_t size_bytes = 0;
};

/// Reads the layers from `input_fd`, verifies them, and unpacks them into the empty folder
/// `root_fd`, which is to be discarded after a failure. Blocks. It needs no /proc and no /dev, and
/// loads and spawns nothing, so it can run in a chroot.
result<imported> unpack_template(const pb::ImportTemplate& request, int input_fd, int root_fd,
                                 uint64_t max_bytes, const trust::roots& trusted = {});

}  // namespace space
