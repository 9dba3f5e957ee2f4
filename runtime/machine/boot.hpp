#pragma once

#include "messages/result.hpp"

namespace space::machine {

/// Loads the image's modules, and mounts what a launcher expects of its host.
result<> prepare_system();

/// In the order of their names.
result<> load_modules(const std::string& folder);

}  // namespace space::machine
