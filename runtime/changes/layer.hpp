#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/changes/comparison.hpp"

namespace space::changes {

/// Writes the OCI layer, as plain tar, that turns the side before into the side after.
result<> write_layer(const comparison& sides, const archive::sink& output);

}  // namespace space::changes
