#pragma once

#include <array>
#include <map>
#include <memory>

#include "runtime/backends/backend.hpp"

namespace space {

/// Strongest first.
constexpr std::array<const char*, 4> backend_names{"firecracker", "qemu", "native", "docker"};

std::string new_sandbox_id(const std::string& backend);

/// A node's backends, by name. Each name has one, whether or not it can work here.
class backend_set {
 public:
  backend_set();

  /// One that cannot start sandboxes still ends and removes those that it has. If it is null, it
  /// can do nothing at all.
  void put(const std::string& name, std::unique_ptr<backend> one, const result<>& is_offered = {});

  backend& named(const std::string& name) const { return *entries_.at(name).one; }
  backend& of(const std::string& sandbox) const { return named(backend_of(sandbox)); }

  /// As far as is known without trying.
  const result<>& is_offered(const std::string& name) const { return entries_.at(name).is_offered; }

  pb::Usage measure_all() const;

  /// Blocks.
  result<> delete_template(const std::string& digest) const;

 private:
  struct entry {
    std::unique_ptr<backend> one;
    result<> is_offered;
  };

  std::map<std::string, entry> entries_;
};

}  // namespace space
