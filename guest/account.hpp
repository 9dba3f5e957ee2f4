#pragma once

#include <sys/types.h>

#include <map>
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

  /// With its home for a leading "~" or "~/".
  std::string with_home(const std::string& path) const {
    return path == "~" || path.starts_with("~/") ? home + path.substr(1) : path;
  }
};

/// Looks up "USER" or "USER:GROUP", as names or numbers, in the sandbox's own files. Empty is root.
result<account> find_account(std::string_view user_and_group);

/// Like `mkdir -p`. What is new belongs to `owner`.
result<> make_folders(const std::string& path, const account& owner);

/// An id that has no name is called by its number.
class id_names {
 public:
  static id_names read();

  std::string of_user(uid_t id) const { return users_.contains(id) ? users_.at(id) : concat(id); }
  std::string of_group(gid_t id) const {
    return groups_.contains(id) ? groups_.at(id) : concat(id);
  }

 private:
  std::map<uid_t, std::string> users_;
  std::map<gid_t, std::string> groups_;
};

}  // namespace space::guest
