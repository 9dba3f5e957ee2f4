#pragma once

#include "runtime/changes/changed_paths.hpp"

namespace space {

/// For two folders of which no filesystem has kept a record: walks both whole.
result<changed_paths> find_changed_paths(int before, int after);

}  // namespace space
