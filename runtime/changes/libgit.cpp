#include "runtime/changes/libgit.hpp"

#include <git2.h>

#include <algorithm>

namespace space::changes {
namespace {

result<> check(int status) {
  if (status >= 0) return {};
  const git_error* cause = git_error_last();
  return fail(code::INTERNAL, "libgit2: ", cause != nullptr ? cause->message : "failed");
}

result<> start_library() {
  static const result<> started = check(git_libgit2_init());
  return started;
}

}  // namespace

result<std::string> blob_id(std::string_view contents) {
  SPACE_TRY(start_library());
  git_oid id{};
  SPACE_TRY(check(git_odb_hash(&id, contents.data(), contents.size(), GIT_OBJECT_BLOB)));
  return git_oid_tostr_s(&id);
}

result<std::string> patch_body(std::string_view before, std::string_view after) {
  SPACE_TRY(start_library());
  git_diff_options options{};
  SPACE_TRY(check(git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION)));
  options.flags = GIT_DIFF_SHOW_BINARY | GIT_DIFF_INDENT_HEURISTIC;
  git_patch* made = nullptr;
  SPACE_TRY(check(git_patch_from_buffers(&made, before.data(), before.size(), nullptr, after.data(),
                                         after.size(), nullptr, &options)));
  const std::unique_ptr<git_patch, void (*)(git_patch*)> patch(made, git_patch_free);
  git_buf buffer{};
  const std::unique_ptr<git_buf, void (*)(git_buf*)> disposal(&buffer, git_buf_dispose);
  SPACE_TRY(check(git_patch_to_buf(&buffer, patch.get())));

  // Its own header knows neither the path nor the modes.
  const std::string_view text(buffer.ptr, buffer.size);
  const size_t header_end = std::min(text.find("\n@@ "), text.find("\nGIT binary patch\n"));
  return std::string(header_end == std::string_view::npos ? "" : text.substr(header_end + 1));
}

tracked_files::tracked_files(const std::string& index_path) {
  git_index* opened = nullptr;
  if (start_library() && git_index_open(&opened, index_path.c_str()) == 0) {
    index_.reset(opened, git_index_free);
  }
}

bool tracked_files::has(const std::string& path, bool is_folder) const {
  if (!index_) return false;
  if (git_index_find(nullptr, index_.get(), path.c_str()) == 0) return true;
  return is_folder && git_index_find_prefix(nullptr, index_.get(), (path + '/').c_str()) == 0;
}

}  // namespace space::changes
