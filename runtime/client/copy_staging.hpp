#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "runtime/archive/placement.hpp"
#include "runtime/archive/reader.hpp"

namespace space {

/// Unpacks a hostile stream into a hidden folder at `place`, and moves it into position only when
/// it is whole, `confirm` has agreed, and nothing in it is refused. What equals the file that is
/// already there is not written. Without `force`, git's hooks and configuration are refused,
/// and so is replacing a file that was changed after `unchanged_since`.
result<> unpack_staged(archive::reader& input, const archive::placement& place, bool force,
                       const std::function<result<>()>& confirm,
                       std::optional<std::chrono::system_clock::time_point> unchanged_since = {});

}  // namespace space
