#pragma once

#include <gmock/gmock.h>

#include "messages/result.hpp"

namespace space {

/// The error's message, or "" for a success.
template <class T>
std::string message_of(const result<T>& outcome) {
  return outcome ? "" : outcome.error().message;
}

}  // namespace space
