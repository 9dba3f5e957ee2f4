#pragma once

#include <span>

namespace space::guest {

/// `space-guest upload|download ARGUMENTS…`: the sandbox's half of a file transfer.
///
/// It runs like any command, within the limits, but as the sandbox's root, in the session's
/// working directory if that exists. $SPACE_OWNER is "UID:GID" of the session's user. Upload reads
/// tar from stdin, download writes it to stdout, and a failure is one line on stderr and status 1.
int transfer_main(std::span<char* const> arguments);

}  // namespace space::guest
