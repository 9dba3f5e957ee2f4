// spaced's settings. config/spaced.toml documents each key.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/result.hpp"
#include "runtime/os/units.hpp"

namespace space {

constexpr uint32_t max_warm = 1000;

struct endpoint {
  std::string host;
  uint16_t port = 0;
};

/// Weakest first.
enum class isolation : uint8_t { any, native, microvm };

/// Rules that a session may take by name, if it meets every condition that is not empty.
struct policy_settings {
  std::vector<std::string> allow;
  std::vector<std::string> tenants;
  std::vector<std::string> templates;
  std::vector<std::string> labels;  // KEY=VALUE
  std::vector<std::string> purposes;
};

/// Zero is no limit but the node's own.
struct tenant_settings {
  std::vector<std::string> private_networks;  // That its rules may open, as CIDR.
  uint32_t sessions = 0;
  uint32_t snapshots = 0;
  uint32_t templates = 0;
  uint32_t cpus = 0;  // Of each session, as are the next two.
  uint64_t memory = 0;
  uint64_t disk = 0;
  std::optional<isolation> least_isolation;
};

/// An OAuth provider. What is empty comes from the preset of the same name, if there is one.
struct provider_settings {
  std::string client_id;
  std::string client_secret;
  std::string authorization_url;
  std::string token_url;
  std::string device_url;
  std::string revocation_url;
  std::string issuer;
  std::string redirect_uri;             // For a provider that does not take any loopback port.
  std::vector<std::string> parameters;  // KEY=VALUE, added to the authorisation request.
  std::vector<std::string> scopes;
  std::vector<std::string> hosts;
};

struct cluster_settings {
  std::string database;  // Empty for a single node.
  std::string bucket;
  std::string region = "us-east-1";
  std::string access_key;
  std::string secret_key;
  std::string identity;
  endpoint address;
  std::chrono::milliseconds lease = std::chrono::seconds(5);
  bool control_only = false;
};

struct config {
  std::vector<std::string> access_users;
  std::string access_group = "space";
  std::string log_level = "info";
  std::optional<endpoint> metrics_listen = endpoint{"127.0.0.1", 9464};
  endpoint admin_listen{"127.0.0.1", 0};
  std::string node_name;  // Empty is the host's name.
  std::optional<isolation> least_isolation;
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
  std::string criu;  // Empty is the one that config/get-criu unpacks, or else the host's.
  std::string guest_image = "/usr/local/lib/space/guest-image";
  std::string firecracker = "firecracker";
  std::string jailer = "jailer";
  bool emulate = false;
  std::chrono::milliseconds machine_patience = std::chrono::seconds(30);
  std::string docker_socket;
  bool only_docker = false;
  std::string proxy;
  std::vector<std::string> no_proxy;
  uint32_t connections = 8192;
  std::string secrets_key_file;
  uint64_t audit_session_size = 64 * mebibyte;
  uint64_t audit_size = gibibyte;
  std::optional<endpoint> remote_listen;
  std::string remote_certificate_file;
  std::string remote_key_file;
  std::vector<std::string> remote_names;
  std::optional<endpoint> e2b_listen;
  std::string e2b_domain;
  std::string e2b_tls = "auto";
  cluster_settings cluster;
  std::map<std::string, policy_settings> policies;
  std::map<std::string, tenant_settings> tenants;
  std::map<std::string, provider_settings> providers;

  /// Settles what is `auto`, given how much memory this node can use at most.
  void fit_to_host(uint64_t host_memory, const std::string& host_name);

  pb::Limits default_limits() const;
};

/// An error names the file, the line and the key.
result<config> parse_config(std::string_view toml_text, const std::string& file_name);

}  // namespace space
