#pragma once

#include <set>

#include "runtime/node/routing.hpp"
#include "runtime/node/services.hpp"

namespace space {

/// Finds out what really works on this host, by trying it on an empty template of its own. Any
/// thread may call.
class probes {
 public:
  /// Recalls what was found since the host started.
  explicit probes(services& host);

  /// Does not block.
  result<route> choose(std::string_view asked, const isolation_floor& floor) const;

  /// The same, after the probes that it needs.
  result<route> settle(std::string_view asked, const isolation_floor& floor);

  /// Starts a sandbox and runs a command, unless the outcome is known.
  result<> runs_commands(const std::string& backend, bool again = false);

  /// A dump that succeeds is worth nothing if its restore would fail, so this tries both.
  result<> saves_processes(const std::string& backend, bool again = false);

  /// Whether a probe is using that sandbox, snapshot or template.
  bool uses(const std::string& name) const;

 private:
  using trial = std::function<result<>(sandbox_plan&)>;

  std::optional<result<>> known(const std::string& subject) const;
  result<> find_out(const std::string& subject, const std::string& backend, bool again,
                    const trial& attempt);
  result<> on_empty_template(const std::string& backend, const trial& attempt);
  std::string claim(std::string name);

  services& host_;
  std::string record_prefix_;
  std::map<std::string, std::mutex> turns_;  // By backend.
  mutable std::mutex mutex_;
  std::map<std::string, result<>> outcomes_;
  std::map<std::string, steady_time> expiries_;
  std::set<std::string> names_;
};

}  // namespace space
