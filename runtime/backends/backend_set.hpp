#pragma once

#include <map>
#include <memory>

#include "runtime/backends/backend.hpp"

namespace space {

/// A node's backends. A sandbox's id says whose it is.
class backend_set {
 public:
  explicit backend_set(pooled_backend& isolation) : pool(isolation) {}

  /// One that cannot start sandboxes here says why. It still ends and removes those that it has.
  void add(const std::string& name, std::unique_ptr<backend> one, result<> is_usable);

  /// The backend that a client's word stands for. One that was asked for is never replaced.
  result<std::string> choose(std::string_view asked) const;

  backend& named(const std::string& name) const;
  backend& of(const std::string& sandbox) const { return named(backend_of(sandbox)); }

  struct entry {
    std::unique_ptr<backend> one;
    result<> is_usable;
  };
  const std::map<std::string, entry>& others() const { return others_; }

  /// `native`, which also keeps the volumes of all.
  pooled_backend& pool;

 private:
  std::map<std::string, entry> others_;
};

}  // namespace space
