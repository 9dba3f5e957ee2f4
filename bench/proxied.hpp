// Requests through the node, to the upstream of bench/servers.
#pragma once

#include "bench/testbed.hpp"

namespace space::bench {

/// A fresh node, with a session that has the clients and may use the upstream's key.
struct proxied {
  std::unique_ptr<test_node> node;
  std::string session;
  program load;
};

result<proxied> set_up_proxy(testbed& bed);

/// The node alone, on whatever state it had.
result<std::unique_ptr<test_node>> start_proxy_node(testbed& bed, bool imports_template);

/// Runs bench/load. It times itself, so that its own start counts for no one. Zero bytes is any.
result<seconds> time_of_load(const program& argv, uint64_t expected_bytes);

}  // namespace space::bench
