#pragma once

#include "runtime/egress/dialer.hpp"
#include "runtime/egress/scope.hpp"

namespace space::egress {

/// One connection from a sandbox, from its first byte to its last. All of it runs on its shard's
/// thread. Destroying it resets the connection, if that has not ended.
class flow {
 public:
  flow(scope& of, shard& on, const destination& to, os::unique_fd socket, callback on_end);
  ~flow();
  flow(const flow&) = delete;
  flow& operator=(const flow&) = delete;

  /// Ends it if what it is doing is no longer allowed.
  void reconsider();

  /// By the session's permissions at this moment.
  std::shared_ptr<const passage> way();

  /// Why `far` may not be used under this grant, if it may not.
  std::optional<refusal> check_far(const passage& now, const grant& by) const;

  /// For a record of what it does now.
  pb::Traffic traffic(pb::Traffic::Verdict verdict, const grant* by = nullptr) const;

  /// Nothing leaves without its record.
  std::optional<refusal> audit_allowed(pb::Traffic what);

  scope& session;
  shard& home;
  const destination target;
  std::optional<wire> near;
  std::unique_ptr<upstream> far;

  /// Set if it was to be opaque, and its address was refused.
  std::optional<refusal> refused;

  /// Set while a request is under way.
  std::function<bool(const passage&)> is_still_allowed;

 private:
  enum class opening { nothing, silence, tls, http, other };

  task<> run();
  task<> serve_opaque();
  task<> serve_inspected();
  task<opening> listen();
  task<bool> accept_tls();
  void reset_with(const refusal& why);
  void end();

  callback on_end_;
  uint64_t version_ = 0;
  std::shared_ptr<const passage> way_;
  const char* scheme_ = "tcp";
  bool is_denied_ = false;
  bool is_tunnel_ = false;
  impersonator::hello_check hello_;
  std::optional<task<>> work_;
};

/// For a destination that was denied before anything was said to it.
bool is_likely_http(const destination& target);

}  // namespace space::egress
