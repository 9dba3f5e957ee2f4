#pragma once

#include "runtime/archive/unpack.hpp"

namespace space {

/// Gives a root filesystem what every sandbox relies on, whatever its layers left there: empty
/// folders to mount on, /tmp, and the files that name the host, the machine and the resolver.
result<> install_fixtures(int root, archive::unpacker& tree);

}  // namespace space
