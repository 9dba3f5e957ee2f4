// Which microVM backends this host can offer.
#pragma once

#include "runtime/backends/backend_set.hpp"
#include "runtime/backends/native_backend.hpp"
#include "runtime/node/config.hpp"

namespace space {

struct machine_setup {
  /// Only looks for files, as root. It starts nothing.
  static machine_setup find(const config& settings, const std::string& state_path);

  void add_backends(backend_set& into, native_backend& outer, const config& settings) const;

  launcher::machine_tools tools;
  result<> firecracker;
  result<> qemu;
};

}  // namespace space
