#pragma once

#include "actors/local_interfaces.hpp"
#include "runtime/node/access.hpp"

namespace space {

namespace remote {
class gateway;
}

local_daemon spawn_daemon(caf::actor_system& system, services& host, const access_list& access,
                          remote::gateway& gateway);

}  // namespace space
