// spaced's settings. config/spaced.toml documents each key.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "messages/result.hpp"
#include "runtime/os/units.hpp"

namespace space {

struct endpoint {
  std::string host;
  uint16_t port = 0;
};

struct config {
  std::vector<std::string> access_users;
  std::string access_group = "space";
  std::string log_level = "info";
  std::optional<endpoint> metrics_listen = endpoint{"127.0.0.1", 9464};
  endpoint admin_listen{"127.0.0.1", 0};
  std::string node_name;     // Empty is the host's name.
  uint64_t node_memory = 0;  // Zero is `auto`, until `fit_to_host`. So is the next.
  uint64_t memory_ceiling = 0;
  uint64_t disk = 10 * gibibyte;
  uint32_t processes = 4096;
  uint32_t sessions = 2000;
  uint64_t template_size = 32 * gibibyte;
  uint32_t warm_min = 2;
  uint32_t warm_max = 64;
  std::chrono::milliseconds snapshot_interval = std::chrono::seconds(30);  // Zero is off, as below.
  std::chrono::milliseconds idle_time = std::chrono::minutes(15);
  uint32_t snapshots = 100'000;
  uint64_t headroom = 8 * gibibyte;
  uid_t first_id = 0x7000'0000;
  std::string cgroup;

  /// Settles what is `auto`, given how much memory this node can use at most.
  void fit_to_host(uint64_t host_memory, const std::string& host_name);

  pb::Limits default_limits() const;
};

/// An error names the file, the line and the key.
result<config> parse_config(std::string_view toml_text, const std::string& file_name);

}  // namespace space
