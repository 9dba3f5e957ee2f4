#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/changes/comparison.hpp"

namespace space::changes {

/// Writes a pb::Change, after its length as a varint, for each path from `top` down that only one
/// side has, or whose type, mode, owner, contents or target differ. Times do not count.
result<> write_change_list(const comparison& sides, const std::string& top,
                           const archive::sink& output);

}  // namespace space::changes
