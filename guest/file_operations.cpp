#include "guest/file_operations.hpp"

#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "guest/account.hpp"
#include "guest/file_news.hpp"
#include "guest/file_watch.hpp"
#include "messages/frame.hpp"
#include "runtime/archive/xattrs.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

result<std::string> full_path(const std::string& given, const account& owner) {
  if (given.empty()) return fail(code::INVALID, "the path is empty");
  std::error_code problem;
  std::string path =
      std::filesystem::absolute(owner.with_home(given), problem).lexically_normal().string();
  if (problem) return failure(os::system_error(problem.value(), given));
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

std::string folder_above(const std::string& path) {
  return std::filesystem::path(path).parent_path();
}

std::string entry_news(pb::FileEntry entry) {
  pb::FileNews news;
  *news.mutable_entry() = std::move(entry);
  return with_length(news);
}

result<> report_entry(const std::string& path) {
  return os::write_all(STDERR_FILENO, entry_news(SPACE_TRY(entry_at(path))));
}

result<> list_entries(const std::string& folder, uint64_t depth) {
  std::string news;
  for (const std::string& name : SPACE_TRY(os::list_folder(AT_FDCWD, folder))) {
    const auto entry = entry_at(concat(folder == "/" ? "" : folder, '/', name));
    if (!entry) continue;  // It has just gone.
    news += entry_news(*entry);
    const bool descends = depth > 1 && S_ISDIR(entry->mode());
    if (descends || news.size() > max_data_bytes)
      SPACE_TRY(os::write_all(STDERR_FILENO, std::exchange(news, {})));
    if (!descends) continue;
    result<> listed = list_entries(entry->path(), depth - 1);
    if (!listed && listed.error().code != code::NOT_FOUND && listed.error().code != code::DENIED)
      return listed;
  }
  return os::write_all(STDERR_FILENO, news);
}

result<> make_new_folder(const std::string& path, const account& owner) {
  if (const auto there = entry_at(path)) {
    if (S_ISDIR(there->target_mode())) return fail(code::EXISTS, path, " already exists");
    return fail(code::INVALID, path, " exists, and is no folder");
  }
  SPACE_TRY(make_folders(path, owner));
  return report_entry(path);
}

result<> move_entry(const std::string& path, const std::string& destination, const account& owner) {
  SPACE_TRY(entry_at(path));
  SPACE_TRY(make_folders(folder_above(destination), owner));
  SPACE_SYS(::rename(path.c_str(), destination.c_str()), "move ", path, " to ", destination);
  return report_entry(destination);
}

result<> remove_entry(const std::string& path) {
  if (path == "/") return fail(code::INVALID, "the root folder cannot be removed");
  std::error_code problem;
  std::filesystem::remove_all(path, problem);
  if (problem) return failure(os::system_error(problem.value(), "remove " + path));
  return {};
}

/// A pipe or a device might never end.
result<os::unique_fd> open_plain_file(const std::string& path, int flags, mode_t mode = 0) {
  os::unique_fd file = SPACE_TRY(
      os::open_at(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, mode, RESOLVE_NO_MAGICLINKS));
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), path);
  if (S_ISREG(status.st_mode)) return file;
  return fail(code::INVALID, path, S_ISDIR(status.st_mode) ? " is a folder" : " is no plain file");
}

result<> copy_to_end(int from, int to, const std::string& path) {
  const bytes buffer = bytes::allocate(max_data_bytes);
  while (const size_t size = SPACE_SYS(::read(from, buffer.data(), buffer.size()), "read ", path)) {
    const result<> written = os::write_all(to, buffer.first(size).view());
    if (!written) return within(written.error(), path);
  }
  return {};
}

result<> set_attributes(int file, const std::string& prefix, std::span<const std::string> pairs) {
  const archive::xattr_map had = SPACE_TRY(archive::read_xattrs(file));
  archive::xattr_map wanted = had;
  std::erase_if(wanted, [&](const auto& each) { return each.first.starts_with(prefix); });
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    wanted[prefix + pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return wanted == had ? result<>() : archive::replace_xattrs(file, wanted);
}

/// The input ends as well when its client has gone, but then nobody reads our output.
result<> receive_whole(int file, const std::string& path) {
  SPACE_TRY(copy_to_end(STDIN_FILENO, file, path));
  pollfd output{STDOUT_FILENO};
  if (::poll(&output, 1, 0) == 0) return {};
  return fail(code::INTERRUPTED, path, ": the upload was cut short");
}

result<os::unique_fd> write_new_file(const std::string& path, const account& owner) {
  os::unique_fd file = SPACE_TRY(open_plain_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  SPACE_SYS(::fchown(file.get(), owner.uid, owner.gid), "give ", path, " to its owner");
  const result<> received = receive_whole(file.get(), path);
  if (received) return file;
  std::error_code ignored;
  std::filesystem::remove(std::filesystem::canonical(path, ignored), ignored);
  return failure(received.error());
}

/// In place, as its links and watchers expect, but only once all has arrived.
result<os::unique_fd> overwrite_file(const std::string& path) {
  // Not beside it, where a watcher would see. An overlay has O_TMPFILE only from Linux 6.10.
  std::string name = "/.space-XXXXXX";
  const os::unique_fd draft = SPACE_FD(::mkostemp(name.data(), O_CLOEXEC), "write ", path);
  ::unlink(name.c_str());
  SPACE_TRY(receive_whole(draft.get(), path));
  SPACE_SYS(::lseek(draft.get(), 0, SEEK_SET), "write ", path);
  os::unique_fd file = SPACE_TRY(open_plain_file(path, O_WRONLY | O_TRUNC));
  SPACE_TRY(copy_to_end(draft.get(), file.get(), path));
  return file;
}

result<> write_entry(const std::string& path, const std::string& prefix,
                     std::span<const std::string> attributes, const account& owner) {
  SPACE_TRY(make_folders(folder_above(path), owner));
  const bool is_new = ::access(path.c_str(), F_OK) != 0;
  const os::unique_fd file = SPACE_TRY(is_new ? write_new_file(path, owner) : overwrite_file(path));
  SPACE_TRY(set_attributes(file.get(), prefix, attributes));
  return report_entry(path);
}

failure unknown_operation() {
  return fail(code::UNSUPPORTED, "this sandbox's guest does not know that operation on files");
}

result<> operate(std::span<const std::string> words, const archive::ownership& ids) {
  if (words.size() < 2) return unknown_operation();
  const auto is = [&](std::string_view operation, size_t arguments) {
    return words[0] == operation && words.size() == arguments + 1;
  };
  if (is("events", 1)) return report_watched(words[1]);
  if (is("unwatch", 1)) return stop_watcher(words[1]);

  const account owner = SPACE_TRY(find_account(concat(ids.user, ':', ids.group)));
  const std::string path = SPACE_TRY(full_path(words[1], owner));
  if (is("stat", 1)) return report_entry(path);
  if (is("list", 2)) return list_entries(path, to_number(words[2]).value_or(1));
  if (is("mkdir", 1)) return make_new_folder(path, owner);
  if (is("move", 2)) return move_entry(path, SPACE_TRY(full_path(words[2], owner)), owner);
  if (is("remove", 1)) return remove_entry(path);
  if (is("read", 1)) {
    const os::unique_fd file = SPACE_TRY(open_plain_file(path, O_RDONLY));
    return copy_to_end(file.get(), STDOUT_FILENO, path);
  }
  if (words[0] == "write" && words.size() >= 3)
    return write_entry(path, words[2], words.subspan(3), owner);
  if (!is("watch", 3) && !is("watch", 4)) return unknown_operation();
  const watch_order order{path, words[2] == "deep", words[3] == "entries"};
  return is("watch", 3) ? watch_folder(order) : start_watcher(order, words[4]);
}

}  // namespace

int operate_on_files(std::span<const std::string> words, const archive::ownership& owner) {
  const result<> outcome = operate(words, owner);
  if (!outcome) std::ignore = os::write_all(STDERR_FILENO, encoded(outcome.error()));
  return outcome ? 0 : 1;
}

}  // namespace space::guest
