#pragma once

#include "runtime/registry/repository.hpp"

namespace space::registry {

/// Yields exactly the blob's stated size, or fails. After a cut it goes on where it was. The digest
/// is the reader's to check.
archive::source download(std::shared_ptr<repository> from, image_descriptor blob);

}  // namespace space::registry
