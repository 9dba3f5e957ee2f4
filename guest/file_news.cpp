#include "guest/file_news.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <filesystem>

#include "guest/account.hpp"
#include "runtime/archive/xattrs.hpp"
#include "runtime/os/files.hpp"

namespace space::guest {
namespace {

void add_attributes(pb::FileEntry& entry) {
  if (!S_ISREG(entry.mode()) && !S_ISDIR(entry.mode())) return;
  if (::llistxattr(entry.path().c_str(), nullptr, 0) <= 0) return;
  const auto file = os::open_at(AT_FDCWD, entry.path(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  if (!file) return;
  for (const auto& [name, value] :
       archive::read_xattrs(file->get()).value_or(archive::xattr_map())) {
    pb::Label& attribute = *entry.add_attributes();
    attribute.set_key(name);
    attribute.set_value(value);
  }
}

}  // namespace

result<pb::FileEntry> entry_at(const std::string& path) {
  static const id_names names = id_names::read();
  struct stat status{};
  SPACE_SYS(::lstat(path.c_str(), &status), path);
  pb::FileEntry entry;
  entry.set_path(path);
  entry.set_mode(status.st_mode);
  entry.set_size(status.st_size);
  entry.set_owner(names.of_user(status.st_uid));
  entry.set_group(names.of_group(status.st_gid));
  entry.set_modified_unix_ms(status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000);
  if (S_ISLNK(status.st_mode)) {
    std::error_code problem;
    entry.set_link_target(std::filesystem::canonical(path, problem).string());
    if (problem) entry.set_link_target(std::filesystem::read_symlink(path, problem).string());
    ::stat(path.c_str(), &status);
  }
  entry.set_target_mode(status.st_mode);
  add_attributes(entry);
  return entry;
}

std::string encoded(const error& cause) {
  pb::FileNews news;
  *news.mutable_error() = to_reply(cause).error();
  news.set_system_error(cause.system_error);
  return with_length(news);
}

}  // namespace space::guest
