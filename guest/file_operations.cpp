#include "guest/file_operations.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "guest/account.hpp"
#include "guest/file_news.hpp"
#include "guest/file_watch.hpp"
#include "guest/file_writing.hpp"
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

result<> write_entry(const std::string& path, const std::string& prefix,
                     std::span<const std::string> attributes, const account& owner) {
  SPACE_TRY(make_folders(folder_above(path), owner));
  const os::unique_fd file = SPACE_TRY(write_in_place(path, owner));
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
  if (is("replace", 1)) return replace_as(owner, words[1]);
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
