// Expected failures as values: a stable code, and a message that names the step and the cause.
#pragma once

#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <type_traits>
#include <utility>

#include "messages/api.pb.h"

namespace space {

using code = pb::Error;  // code::INVALID, code::NOT_FOUND, ...

struct error {
  pb::Error::Code code = pb::Error::INTERNAL;
  std::string message;
  int system_error = 0;  // errno, where a system call failed
};

template <class T = void>
using result = tl::expected<T, error>;
using failure = tl::unexpected<error>;

/// Joins strings, characters and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class... Parts>
failure fail(pb::Error::Code kind, const Parts&... parts) {
  return failure(error{kind, concat(parts...)});
}

/// Passes a failure on, with what was being done put before its message.
template <class... Parts>
failure within(error cause, const Parts&... parts) {
  cause.message = concat(parts..., ": ", cause.message);
  return failure(std::move(cause));
}

inline error to_error(const pb::Error& wire) { return {wire.code(), wire.message()}; }

inline pb::Reply to_reply(const error& cause) {
  pb::Reply reply;
  reply.mutable_error()->set_code(cause.code);
  reply.mutable_error()->set_message(cause.message);
  return reply;
}

inline pb::Reply done_reply() {
  pb::Reply reply;
  reply.mutable_done();
  return reply;
}

template <class T>
T value_of(result<T>&& outcome) {
  if constexpr (!std::is_void_v<T>) return *std::move(outcome);
}

}  // namespace space

/// Yields the value of a `result`, or returns its error from the enclosing function.
#define SPACE_TRY(...)                                                         \
  ({                                                                           \
    auto space_tried = (__VA_ARGS__);                                          \
    if (!space_tried) return ::space::failure(std::move(space_tried.error())); \
    ::space::value_of(std::move(space_tried));                                 \
  })
