#include "runtime/archive/placement.hpp"

#include "runtime/os/text.hpp"

namespace space::archive {
namespace {

constexpr int max_links = 40;

/// Empty where the path ends in no name of its own: "/", "." or "..".
std::string last_name(std::string_view path) {
  const auto parts = split(path, "/");
  if (parts.empty() || parts.back() == "." || parts.back() == "..") return "";
  return std::string(parts.back());
}

/// All before the last name, which `path` must have.
std::string leading_folders(const std::string& path) {
  return path.substr(0, path.rfind(last_name(path)));
}

result<os::unique_fd> open_folder(const std::string& path, const copy_request& request) {
  return os::open_at(AT_FDCWD, path.empty() ? "." : path, O_PATH | O_DIRECTORY, 0,
                     request.is_in_sandbox ? RESOLVE_NO_MAGICLINKS : 0);
}

result<> make_folders(const std::string& path, const copy_request& request) {
  std::string reached = path.starts_with('/') ? "/" : "";
  for (const std::string_view part : split(path, "/")) {
    const os::unique_fd parent = SPACE_TRY(open_folder(reached, request));
    const std::string name(part);
    reached = join(reached, name);
    if (os::exists(parent.get(), name)) continue;
    SPACE_SYS(::mkdirat(parent.get(), name.c_str(), 0755), "create ", reached);
    if (const auto& owner = request.owner) {
      SPACE_SYS(
          ::fchownat(parent.get(), name.c_str(), owner->user, owner->group, AT_SYMLINK_NOFOLLOW),
          "set the owner of ", reached);
    }
  }
  return {};
}

result<placement> place_in(const std::string& folder_path, const std::string& name,
                           const copy_request& request) {
  if (request.is_exact) SPACE_TRY(make_folders(folder_path, request));
  os::unique_fd folder = SPACE_TRY(open_folder(folder_path, request));
  return placement{std::move(folder), folder_path, name};
}

result<> follow_destination(copy_request& request) {
  std::string& path = request.destination;
  for (int followed = 0; followed < max_links; ++followed) {
    const result<std::string> target = link_target(AT_FDCWD, path);
    if (!target) return {};
    if (!request.is_in_sandbox) {
      return fail(code::DENIED, in_quotes(path),
                  " is a symbolic link, which copying out does not follow; name its target");
    }
    const auto reached = open_folder(path, request);
    if (reached) return {};
    if (reached.error().system_error == ELOOP) return failure(reached.error());
    path = target->starts_with('/') ? *target : leading_folders(path) + *target;
  }
  return fail(code::INVALID, in_quotes(path), ": too many symbolic links");
}

}  // namespace

result<placement> place(copy_request request) {
  if (request.destination.empty()) return fail(code::INVALID, "the destination is empty");
  SPACE_TRY(follow_destination(request));
  const std::string& path = request.destination;
  const std::string name_inside =
      request.is_folder && request.is_exact ? "" : last_name(request.source);

  auto folder = open_folder(path, request);
  if (folder) return placement{std::move(*folder), path, name_inside};
  const int cause = folder.error().system_error;
  if (cause != ENOENT && cause != ENOTDIR) return failure(std::move(folder.error()));

  const bool must_be_folder = path.ends_with('/') || last_name(path).empty();
  const bool becomes_folder = request.is_folder && cause == ENOENT && !last_name(path).empty();
  if (must_be_folder && !becomes_folder) return place_in(path, name_inside, request);
  return place_in(leading_folders(path), last_name(path), request);
}

}  // namespace space::archive
