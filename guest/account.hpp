#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::guest {

struct account {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string name;  // Empty for a number that /etc/passwd lacks.
  std::string home = "/";
};

/// Looks up "USER" or "USER:GROUP", as names or numbers, in the sandbox's own files. Empty is root.
result<account> find_account(std::string_view user_and_group);

}  // namespace space::guest
