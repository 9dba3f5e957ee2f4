#pragma once

#include <caf/scoped_actor.hpp>
#include <chrono>

#include "messages/actors.hpp"

namespace space {

/// A request from a thread that is no actor, such as a program's main.
template <class Reply, class Handle, class... Parts>
result<Reply> ask_within(std::chrono::seconds patience, const caf::scoped_actor& self,
                         const Handle& receiver, Parts&&... parts) {
  result<Reply> outcome;
  self->request(receiver, patience, std::forward<Parts>(parts)...)
      .receive([&](Reply& reply) { outcome = std::move(reply); },
               [&](const caf::error& cause) { outcome = failure(from_caf(cause)); });
  return outcome;
}

template <class Reply, class Handle, class... Parts>
result<Reply> ask_and_wait(const caf::scoped_actor& self, const Handle& receiver,
                           Parts&&... parts) {
  return ask_within<Reply>(std::chrono::minutes(5), self, receiver, std::forward<Parts>(parts)...);
}

}  // namespace space
