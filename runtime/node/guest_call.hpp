#pragma once

#include <chrono>

#include "runtime/os/link.hpp"

namespace space {

/// The node's own requests to a guest that no session has yet. Calls block.
class guest_call {
 public:
  explicit guest_call(os::unique_fd channel)
      : link_(std::move(channel), multiplexer::role::opener) {}

  struct answer {
    pb::Reply reply;     // Never an error.
    std::string output;  // The last of it.
  };

  /// Gives up after `patience` with no progress. All of the socket `input` is passed on.
  result<answer> ask(const pb::GuestRequest& request, std::chrono::milliseconds patience,
                     int input = -1);

 private:
  os::link link_;
};

}  // namespace space
