// The extended attributes that travel: file capabilities, ACLs and users' own. The rest belongs to
// a host, and overlayfs would take some of it as instructions.
#pragma once

#include <map>
#include <string>

#include "messages/result.hpp"

namespace space::archive {

using xattr_map = std::map<std::string, std::string>;

result<xattr_map> read_xattrs(int fd);

/// Also removes those that the file had, or has inherited from its folder's default ACL.
result<> replace_xattrs(int fd, const xattr_map& wanted);

}  // namespace space::archive
