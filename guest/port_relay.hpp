#pragma once

#include <cstdint>

#include "messages/result.hpp"

namespace space::guest {

/// Connects to a port on the sandbox's loopback, and joins that connection to stdin and stdout
/// until both directions have ended. The end of stdin shuts the connection for writing.
///
/// A client cannot see stdout close, so when the server has sent all, a line on stderr has the
/// number of bytes. An end without that line is a reset. Only a failure to connect is an error.
result<> relay_port(uint16_t port);

}  // namespace space::guest
