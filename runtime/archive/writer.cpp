#include "runtime/archive/writer.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>

namespace space::archive {
namespace {

unsigned file_type(entry_kind kind) {
  switch (kind) {
    case entry_kind::folder:
      return AE_IFDIR;
    case entry_kind::symlink:
      return AE_IFLNK;
    case entry_kind::fifo:
      return AE_IFIFO;
    case entry_kind::other:
      return AE_IFCHR;
    default:
      return AE_IFREG;
  }
}

void describe(archive_entry* out, const header& entry, std::span<const extent> extents) {
  archive_entry_copy_pathname(out, entry.path.empty() ? "." : entry.path.c_str());
  archive_entry_set_mode(out, file_type(entry.kind) | entry.mode);
  archive_entry_set_size(out, static_cast<la_int64_t>(entry.size));
  archive_entry_set_uid(out, entry.owner.user);
  archive_entry_set_gid(out, entry.owner.group);
  archive_entry_set_mtime(out, entry.modified.tv_sec, entry.modified.tv_nsec);
  if (entry.kind == entry_kind::symlink) archive_entry_copy_symlink(out, entry.target.c_str());
  if (entry.kind == entry_kind::hard_link) archive_entry_copy_hardlink(out, entry.target.c_str());
  for (const auto& [name, value] : entry.xattrs) {
    archive_entry_xattr_add_entry(out, name.c_str(), value.data(), value.size());
  }
  for (const auto& [offset, size] : extents) {
    archive_entry_sparse_add_entry(out, static_cast<la_int64_t>(offset),
                                   static_cast<la_int64_t>(size));
  }
}

}  // namespace

writer::writer(sink output, names allowed)
    : output_(std::move(output)), handle_(archive_write_new(), archive_write_free) {
  const auto emit = [](::archive*, void* context, const void* data, size_t size) -> la_ssize_t {
    auto& self = *static_cast<writer*>(context);
    if (self.stopped_) return -1;
    if (self.is_muted_) return static_cast<la_ssize_t>(size);
    const result<> sent = self.output_({static_cast<const char*>(data), size});
    if (!sent) self.stopped_ = sent.error();
    return sent ? static_cast<la_ssize_t>(size) : -1;
  };
  archive_write_set_format_pax(handle_.get());
  if (allowed == names::any_bytes) {
    archive_write_set_format_option(handle_.get(), "pax", "hdrcharset", "BINARY");
  }
  // libarchive's own blocking would copy every byte.
  archive_write_set_bytes_per_block(handle_.get(), 0);
  archive_write_open(handle_.get(), this, nullptr, emit, nullptr);
}

// Freeing the handle would fill the current file with zeros and add the end marker.
writer::~writer() { stopped_ = error{}; }

result<> writer::add(const header& entry, std::span<const extent> extents) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> described(archive_entry_new(),
                                                                           archive_entry_free);
  describe(described.get(), entry, extents);
  offset_ = 0;
  SPACE_TRY(check(archive_write_header(handle_.get(), described.get())));
  // The map of holes goes out with the first write, and a file that is all hole has none.
  return extents.empty() ? result<>() : write(0, "");
}

result<> writer::write(uint64_t offset, std::string_view data) {
  // libarchive wants to be handed the holes too, and drops them unread.
  static std::array<char, 1 << 20> hole;
  while (offset_ < offset) {
    const size_t count = std::min<uint64_t>(offset - offset_, hole.size());
    SPACE_TRY(check(archive_write_data(handle_.get(), hole.data(), count)));
    offset_ += count;
  }
  offset_ += data.size();
  return check(archive_write_data(handle_.get(), data.data(), data.size()));
}

result<size_t> writer::write_by(uint64_t offset, const std::function<result<size_t>()>& send) {
  SPACE_TRY(write(offset, ""));
  SPACE_TRY(output_.flush());
  const size_t count = SPACE_TRY(send());
  // libarchive must count those bytes, so it gets as many zeros, which go nowhere.
  is_muted_ = true;
  const result<> counted = write(offset + count, "");
  is_muted_ = false;
  return counted.map([count] { return count; });
}

result<> writer::finish() {
  SPACE_TRY(check(archive_write_close(handle_.get())));
  return output_.flush();
}

result<> writer::check(int64_t status) const {
  if (stopped_) return failure(*stopped_);
  if (status >= ARCHIVE_OK) return {};
  const char* detail = archive_error_string(handle_.get());
  return fail(code::INVALID, "cannot be put in a tar archive: ", detail != nullptr ? detail : "");
}

}  // namespace space::archive
