// Where a node is, and what a remote one needs.
#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space {

/// Either a socket's path, or a host and a port.
struct node_address {
  std::string path;
  std::string host;  // A name in lower case, or an IP address without brackets.
  uint16_t port = 0;

  std::string host_and_port() const;
};

/// "unix:PATH" or "tls://HOST:PORT".
result<node_address> parse_address(std::string_view text);

/// One or more of those, with commas between them.
result<std::vector<node_address>> parse_addresses(std::string_view text);

/// Whether it, or one in the list, starts as the second form does.
bool is_remote(std::string_view address);

struct credentials {
  /// $SPACE_API_KEY and $SPACE_CA_FILE.
  static credentials from_environment();

  std::string api_key;
  std::string ca_file;  // Empty is the system's store.
};

}  // namespace space
