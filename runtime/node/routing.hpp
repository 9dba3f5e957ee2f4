// Which backend a session gets. Pure functions.
#pragma once

#include <functional>

#include "runtime/node/config.hpp"

namespace space {

/// The weakest isolation that a client may have.
struct isolation_floor {
  isolation least = isolation::any;
  std::string why;
};

/// `may_share_kernel` is of the client's API key.
isolation_floor floor_for(const config& node, const std::string& tenant, bool may_share_kernel);

result<> check_floor(const std::string& backend, const isolation_floor& floor);

struct backend_facts {
  result<> is_offered;
  std::optional<result<>> works;  // Once a probe has tried.
  bool is_emulated = false;
};

struct route {
  std::string backend;
  std::string reason;
  bool needs_probe = false;  // Then ask again.
};

/// One that was asked for is never replaced by another.
result<route> choose_backend(std::string_view asked, const isolation_floor& floor,
                             const std::function<backend_facts(const std::string&)>& facts_of);

}  // namespace space
