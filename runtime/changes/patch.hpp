#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/changes/comparison.hpp"

namespace space::changes {

/// Writes what `git apply` takes to turn the folder `top` of the side before into that of the side
/// after, but for `.git` and the files that git ignores.
result<> write_patch(const comparison& sides, const std::string& top, const archive::sink& output);

}  // namespace space::changes
