#pragma once

#include "runtime/archive/unpack.hpp"

namespace space::trust {

/// PEM.
struct roots {
  std::string authority;     // The node's. If it is empty, nothing is installed.
  std::string public_roots;  // For a template that has none of its own.
};

/// Makes the programs of a root filesystem trust the node's authority, and no other node's.
/// `defaults` may name further bundles.
result<> install(int root, archive::unpacker& tree, const roots& given,
                 const pb::Defaults& defaults);

}  // namespace space::trust
