#pragma once

#include <functional>

#include "runtime/archive/placement.hpp"
#include "runtime/archive/reader.hpp"

namespace space {

/// Unpacks a hostile stream into a hidden folder at `place`, and moves it into position only when
/// it is whole, `confirm` has agreed, and nothing in it is refused. What equals the file that is
/// already there is not written. Without `force`, git's hooks and configuration are refused.
result<> unpack_staged(archive::reader& input, const archive::placement& place, bool force,
                       const std::function<result<>()>& confirm);

}  // namespace space
