#pragma once

#include "runtime/egress/flow.hpp"

namespace space::egress {

/// Decides and relays each request of a connection that speaks HTTP, until it ends.
task<> serve_http(flow& connection);

}  // namespace space::egress
