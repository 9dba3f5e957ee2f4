#include "runtime/client/template_source_files.hpp"

#include "runtime/archive/reader.hpp"
#include "runtime/archive/tree.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_members = 100'000;
constexpr int max_links = 8;

}  // namespace

result<archive::source> image_file::read() const {
  if (fetch) return fetch();
  SPACE_SYS(::lseek(holder->get(), static_cast<off_t>(offset), SEEK_SET), "seek");
  return archive::read_from(holder->get(), size);
}

image_files image_files::in_folder(os::unique_fd folder) {
  image_files files;
  files.holder_ = std::make_shared<os::unique_fd>(std::move(folder));
  files.is_folder_ = true;
  return files;
}

result<image_files> image_files::in_tar(os::unique_fd file) {
  const int fd = file.get();
  SPACE_SYS(::lseek(fd, 0, SEEK_SET), "seek");
  const auto skip = [fd](uint64_t count) -> result<> {
    SPACE_SYS(::lseek(fd, static_cast<off_t>(count), SEEK_CUR), "seek");
    return {};
  };
  archive::reader input(archive::read_from(fd), {.skip = skip});

  image_files files;
  files.holder_ = std::make_shared<os::unique_fd>(std::move(file));
  while (const auto entry = SPACE_TRY(input.next())) {
    const std::string name = archive::normal_path(entry->path);
    if (entry->kind == archive::entry_kind::file) {
      files.members_[name] = {.offset = input.position(), .size = entry->size};
    } else if (entry->kind == archive::entry_kind::symlink) {
      // `docker save` stores a repeated layer as a link to the first.
      files.members_[name] = {.link =
                                  archive::normal_path(entry->target, archive::parent_of(name))};
    } else if (entry->kind == archive::entry_kind::hard_link) {
      files.members_[name] = {.link = archive::normal_path(entry->target)};
    }
    if (files.members_.size() > max_members) {
      return fail(code::LIMIT, "an image archive with more than ", max_members, " files");
    }
  }
  return files;
}

result<image_file> image_files::open(const std::string& name) const {
  std::string path = archive::normal_path(name);
  if (is_folder_) {
    os::unique_fd file = SPACE_TRY(os::open_at(holder_->get(), path, O_RDONLY | O_NONBLOCK));
    struct stat status{};
    SPACE_SYS(::fstat(file.get(), &status), "examine ", path);
    if (!S_ISREG(status.st_mode)) return fail(code::INVALID, in_quotes(name), " is not a file");
    return image_file{std::make_shared<os::unique_fd>(std::move(file)), 0,
                      static_cast<uint64_t>(status.st_size)};
  }
  for (int followed = 0; followed <= max_links; ++followed) {
    const auto found = members_.find(path);
    if (found == members_.end()) break;
    const member& entry = found->second;
    if (entry.link.empty()) return image_file{holder_, entry.offset, entry.size};
    path = entry.link;
  }
  return fail(code::NOT_FOUND, "the archive lacks ", in_quotes(name));
}

}  // namespace space
