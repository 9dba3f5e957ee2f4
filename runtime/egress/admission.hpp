#pragma once

#include "runtime/egress/scope.hpp"
#include "runtime/os/fd.hpp"

namespace space::egress {

/// The hold that its supervisor has on one connection, whose bytes move on another thread.
/// Destroying it resets the connection, if that has not ended.
class admission {
 public:
  /// Null if the connection is refused outright, which is then on record.
  static std::shared_ptr<admission> grant(const std::shared_ptr<scope>& session,
                                          const pb::Dial& dial, os::unique_fd socket);

  admission(std::shared_ptr<scope> session, destination to, os::unique_fd socket);
  ~admission();
  admission(const admission&) = delete;
  admission& operator=(const admission&) = delete;

  /// `on_end` is called on another thread.
  void start(callback on_end);

  const destination& target() const;
  const char* handling() const;

 private:
  struct state;
  std::shared_ptr<state> state_;
};

}  // namespace space::egress
