// Owned descriptors, and the one wrapper for system calls.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "messages/result.hpp"

namespace space::os {

class unique_fd {
 public:
  unique_fd() = default;
  explicit unique_fd(int fd) : fd_(fd) {}
  unique_fd(unique_fd&& other) noexcept : fd_(other.release()) {}
  unique_fd& operator=(unique_fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~unique_fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

/// "<action>: <strerror>", with the code that fits `number`.
error system_error(int number, const std::string& action);

/// The failure of the call that has just set errno.
template <class... Parts>
failure fail_errno(const Parts&... action) {
  const int number = errno;
  return failure(system_error(number, concat(action...)));
}

/// Runs a call that returns -1 on failure, again while it is interrupted.
template <class Call, class... Parts>
auto checked(Call call, const Parts&... action) -> result<decltype(call())> {
  for (;;) {
    const auto value = call();
    if (value != -1) return value;
    if (errno != EINTR) return fail_errno(action...);
  }
}

}  // namespace space::os

/// SPACE_SYS(::mkdir(path, 0700), "create ", path) yields the call's value or returns its error.
#define SPACE_SYS(call, ...) SPACE_TRY(::space::os::checked([&] { return call; }, __VA_ARGS__))

/// The same for a call that makes a descriptor, which the caller then owns.
#define SPACE_FD(call, ...) ::space::os::unique_fd(static_cast<int>(SPACE_SYS(call, __VA_ARGS__)))
