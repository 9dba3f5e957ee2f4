#pragma once

#include "runtime/egress/wire.hpp"

namespace space::egress {

/// Rewrites a stream piece by piece. What it returns is valid until its next call.
using stream_filter = std::function<result<std::string_view>(std::string_view)>;

/// Copies both ways until both have ended, passing each end on. If one breaks, the other is reset.
task<> pump(wire& near, wire& far, stream_filter inward = {});

}  // namespace space::egress
