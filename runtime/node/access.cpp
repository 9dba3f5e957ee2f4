#include "runtime/node/access.hpp"

#include <grp.h>
#include <pwd.h>

#include <algorithm>

#include "runtime/node/log.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space {

access_list::access_list(const config& settings)
    : group_(to_number<gid_t>(settings.access_group)), group_name_(settings.access_group) {
  for (const std::string& user : settings.access_users) {
    if (const auto number = to_number<uid_t>(user)) {
      users_.insert(*number);
    } else if (const passwd* entry = ::getpwnam(user.c_str())) {
      users_.insert(entry->pw_uid);
    } else {
      log::warning("access.users names a user that this host lacks", {{"user", user}});
    }
  }
  if (const group* entry = ::getgrnam(group_name_.c_str())) group_ = entry->gr_gid;
}

result<std::string> access_list::tenant_of(int socket) const {
  const ucred peer = SPACE_TRY(os::peer_of(socket));
  if (peer.uid == 0 || peer.uid == starter_) return operator_tenant;
  bool admitted = users_.contains(peer.uid) || peer.gid == group_;
  if (!admitted && group_) {
    admitted = std::ranges::count(SPACE_TRY(os::groups_of_peer(socket)), *group_) > 0;
  }
  if (admitted) return concat("uid:", peer.uid);
  return fail(code::DENIED, "permission denied: user ", peer.uid,
              " may not use this spaced; join the group ", in_quotes(group_name_),
              " and log in again, or be listed in access.users of its config");
}

}  // namespace space
