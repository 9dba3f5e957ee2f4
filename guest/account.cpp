#include "guest/account.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <memory>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

constexpr uint32_t largest_id = 65535;

using file = std::unique_ptr<FILE, int (*)(FILE*)>;

/// Null unless it is a plain file of a sane size: the workload can put anything there.
file open_table(const char* path) {
  constexpr off_t largest_table = 16 << 20;
  auto fd = os::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_MAGICLINKS);
  struct stat status{};
  const bool usable = fd && ::fstat(fd->get(), &status) == 0 && S_ISREG(status.st_mode) &&
                      status.st_size <= largest_table;
  return {usable ? ::fdopen(fd->release(), "r") : nullptr, ::fclose};
}

result<account> find_user(std::string_view user) {
  const auto number = to_number<uid_t>(user);
  const file table = open_table("/etc/passwd");
  while (const passwd* entry = table ? ::fgetpwent(table.get()) : nullptr) {
    if (number ? entry->pw_uid == *number : entry->pw_name == user) {
      const bool has_home = entry->pw_dir != nullptr && *entry->pw_dir != '\0';
      return account{
          entry->pw_uid, entry->pw_gid, {}, entry->pw_name, has_home ? entry->pw_dir : "/"};
    }
  }
  if (user == "root" || number == 0) return account{.name = "root", .home = "/root"};
  if (number) return account{.uid = *number, .gid = *number};
  return fail(code::INVALID, "there is no user ", in_quotes(user), " in the sandbox's /etc/passwd");
}

bool has_member(const group& entry, const std::string& name) {
  for (char* const* member = entry.gr_mem; member != nullptr && *member != nullptr; ++member) {
    if (*member == name) return true;
  }
  return false;
}

}  // namespace

result<account> find_account(std::string_view user_and_group) {
  const size_t colon = std::min(user_and_group.find(':'), user_and_group.size());
  const std::string_view user = trim(user_and_group.substr(0, colon));
  const std::string_view group_name =
      trim(user_and_group.substr(std::min(colon + 1, user_and_group.size())));

  account found = SPACE_TRY(find_user(user.empty() ? "0" : user));
  std::optional<gid_t> chosen = group_name.empty() ? found.gid : to_number<gid_t>(group_name);
  const file table = open_table("/etc/group");
  while (const group* entry = table ? ::fgetgrent(table.get()) : nullptr) {
    if (!chosen && entry->gr_name == group_name) chosen = entry->gr_gid;
    if (entry->gr_gid <= largest_id && has_member(*entry, found.name)) {
      found.groups.push_back(entry->gr_gid);
    }
  }
  if (!chosen) {
    return fail(code::INVALID, "there is no group ", in_quotes(group_name),
                " in the sandbox's /etc/group");
  }
  found.gid = *chosen;
  if (found.uid > largest_id || found.gid > largest_id) {
    return fail(code::INVALID, "user and group ids in a sandbox end at ", largest_id);
  }
  found.groups.push_back(found.gid);
  return found;
}

result<> make_folders(const std::string& path, const account& owner) {
  std::filesystem::path prefix;
  for (const auto& part : std::filesystem::path(path)) {
    prefix /= part;
    if (::mkdir(prefix.c_str(), 0755) == 0) {
      std::ignore = ::lchown(prefix.c_str(), owner.uid, owner.gid);
    } else if (errno != EEXIST) {
      return os::fail_errno("create ", prefix.string());
    }
  }
  return {};
}

id_names id_names::read() {
  id_names names;
  const file users = open_table("/etc/passwd");
  while (const passwd* entry = users ? ::fgetpwent(users.get()) : nullptr)
    names.users_.emplace(entry->pw_uid, entry->pw_name);
  const file groups = open_table("/etc/group");
  while (const group* entry = groups ? ::fgetgrent(groups.get()) : nullptr)
    names.groups_.emplace(entry->gr_gid, entry->gr_name);
  return names;
}

}  // namespace space::guest
