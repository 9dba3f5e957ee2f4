#pragma once

#include <unistd.h>

#include <set>

#include "runtime/node/config.hpp"

namespace space {

/// Who may use the local socket.
class access_list {
 public:
  /// Looks the names up, and warns of a user that the host lacks. Blocks.
  explicit access_list(const config& settings);

  /// The tenant for the process at the other end, by the credentials that the kernel recorded.
  result<std::string> tenant_of(int socket) const;

 private:
  uid_t starter_ = ::geteuid();  // Is the operator too.
  std::set<uid_t> users_;
  std::optional<gid_t> group_;
  std::string group_name_;
};

}  // namespace space
