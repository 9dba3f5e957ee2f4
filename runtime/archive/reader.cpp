#include "runtime/archive/reader.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace space::archive {
namespace {

constexpr std::string_view damaged_tar = "the tar archive is damaged or cut short";
constexpr uint64_t record_bytes = 512;

/// libarchive keeps a sparse file's whole map in memory, however long it is.
constexpr size_t max_header_bytes = 8 << 20;

/// In the C locale libarchive warns of each pax name that is not ASCII, and keeps its raw bytes.
bool is_charset_warning(::archive* handle) {
  const char* detail = archive_error_string(handle);
  return detail != nullptr && std::strstr(detail, "can't be converted") != nullptr;
}

entry_kind kind_of(archive_entry* entry) {
  if (archive_entry_hardlink(entry) != nullptr) return entry_kind::hard_link;
  switch (archive_entry_filetype(entry)) {
    case AE_IFREG:
      return entry_kind::file;
    case AE_IFDIR:
      return entry_kind::folder;
    case AE_IFLNK:
      return entry_kind::symlink;
    case AE_IFIFO:
      return entry_kind::fifo;
    default:
      return entry_kind::other;
  }
}

std::string percent_encoded(std::string_view name) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string encoded;
  for (const char character : name) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte > ' ' && byte <= '~' && byte != '%' && byte != '=') {
      encoded += character;
    } else {
      encoded += {'%', digits[byte >> 4], digits[byte & 15]};
    }
  }
  return encoded;
}

/// libarchive writes each attribute in two notations, and decodes the name of only one.
void drop_encoded_twins(std::map<std::string, std::string>& xattrs) {
  for (const auto& [name, value] : std::map(xattrs)) {
    const auto twin = xattrs.find(percent_encoded(name));
    if (twin != xattrs.end() && twin->first != name && twin->second == value) xattrs.erase(twin);
  }
}

header header_of(archive_entry* entry) {
  const auto text = [](const char* value) { return value == nullptr ? "" : value; };
  const auto id = [](uint64_t value) {
    return static_cast<uint32_t>(std::min<uint64_t>(value, UINT32_MAX));
  };
  header parsed{
      .path = text(archive_entry_pathname(entry)),
      .kind = kind_of(entry),
      .mode = archive_entry_perm(entry) & ALLPERMS,
      .size = static_cast<uint64_t>(std::max<la_int64_t>(archive_entry_size(entry), 0)),
      .owner = {id(archive_entry_uid(entry)), id(archive_entry_gid(entry))},
      .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
  };
  parsed.target = text(parsed.kind == entry_kind::hard_link ? archive_entry_hardlink(entry)
                                                            : archive_entry_symlink(entry));
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    parsed.xattrs[name].assign(static_cast<const char*>(value), size);
  }
  drop_encoded_twins(parsed.xattrs);
  return parsed;
}

}  // namespace

reader::reader(source input, options chosen)
    : input_([this, input = std::move(input)] { return supply(input); }, std::move(chosen.skip)),
      needs_end_marker_(chosen.needs_end_marker) {
  archive_read_support_format_tar(input_.get());
}

result<std::string_view> reader::supply(const source& input) {
  if (header_bytes_ > max_header_bytes) {
    return fail(code::LIMIT, "a tar header is over ", max_header_bytes, " bytes");
  }
  const std::string_view block = SPACE_TRY(input());
  if (header_bytes_) *header_bytes_ += block.size();
  supplied_bytes_ += block.size();
  if (!block.empty() || needs_end_marker_ || std::exchange(is_padded_, true)) return block;
  static constexpr std::array<char, record_bytes> zeros{};
  return std::string_view(zeros.data(), -supplied_bytes_ % record_bytes);
}

result<std::optional<header>> reader::next() {
  if (peeked_) return std::exchange(peeked_, std::nullopt);
  if (has_ended_) return std::nullopt;
  ::archive* handle = input_.get();
  if (!std::exchange(is_open_, true)) {
    if (input_.open() != ARCHIVE_OK) return input_.problem("not a tar archive");
  } else if (archive_read_data_skip(handle) != ARCHIVE_OK) {
    return input_.problem(damaged_tar);
  }

  const uint64_t start = position();
  archive_entry* entry = nullptr;
  header_bytes_ = 0;
  const int status = archive_read_next_header(handle, &entry);
  header_bytes_.reset();
  if (status == ARCHIVE_OK || (status == ARCHIVE_WARN && is_charset_warning(handle))) {
    return header_of(entry);
  }
  if (status != ARCHIVE_EOF) return input_.problem(damaged_tar);
  if (needs_end_marker_ && position() < start + record_bytes) {
    return fail(code::INVALID, "the tar archive is cut short: it has no end marker");
  }
  has_ended_ = true;
  return std::nullopt;
}

result<std::optional<header>> reader::peek() {
  peeked_ = SPACE_TRY(next());
  return peeked_;
}

result<reader::piece> reader::read() {
  const void* data = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  const int status = archive_read_data_block(input_.get(), &data, &size, &offset);
  if (status == ARCHIVE_EOF) return piece{};
  if (status != ARCHIVE_OK) return input_.problem(damaged_tar);
  if (is_padded_ && position() + size > supplied_bytes_) return fail(code::INVALID, damaged_tar);
  return piece{static_cast<uint64_t>(offset), {static_cast<const char*>(data), size}};
}

uint64_t reader::position() const { return archive_filter_bytes(input_.get(), 0); }

}  // namespace space::archive
