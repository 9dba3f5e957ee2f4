#pragma once

#include <span>

namespace space::guest {

/// The sandbox's half of a file transfer:
///
///     space-guest upload HOST-PATH DESTINATION exact|like-cp
///     space-guest upload layer
///     space-guest download PATH
///     space-guest connect port PORT
///     space-guest files OPERATION PATH...
///
/// It runs like any command, within the limits, but as the sandbox's root, in the session's
/// working directory if that exists. $SPACE_OWNER is "UID:GID" of the session's user. Upload reads
/// tar from stdin, download writes it to stdout, and a failure is one line on stderr and status 1.
/// Any other line there names a file that was left out. The stream calls its top ".", be that a
/// file or a folder. `layer` applies an OCI layer to "/", with its deletions, owners and
/// attributes. port_relay.hpp describes `connect`. An old guest takes it for a download, and
/// refuses it only because of the word "port". file_operations.hpp describes `files`.
int transfer_main(std::span<char* const> arguments);

}  // namespace space::guest
