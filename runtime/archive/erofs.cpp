// The format is in the kernel's Documentation/filesystems/erofs.rst. Only its plainest part is
// used: extended inodes with their attributes inline, and data in whole, consecutive blocks.
#include "runtime/archive/erofs.hpp"

#include <sys/sendfile.h>

#include <algorithm>
#include <limits>

#include "runtime/archive/extents.hpp"
#include "runtime/archive/packer.hpp"
#include "runtime/archive/xattrs.hpp"

namespace space::archive {
namespace erofs {
namespace {

constexpr uint64_t page = 4096;
constexpr uint64_t superblock_offset = 1024;
constexpr uint64_t superblock_bytes = 128;
constexpr uint64_t slot_bytes = 32;  // An inode's number is its offset in these.
constexpr size_t inode_bytes = 64;
constexpr size_t attribute_header_bytes = 12;
constexpr size_t dirent_bytes = 12;

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

/// Little-endian fields, each as wide as its type.
template <class... Fields>
std::string fields(Fields... values) {
  std::string packed;
  const auto add = [&packed](uint64_t value, size_t width) {
    for (size_t byte = 0; byte < width; ++byte) packed += static_cast<char>(value >> (8 * byte));
  };
  (add(values, sizeof values), ...);
  return packed;
}

uint8_t type_code(mode_t mode) {
  enum : uint8_t { file = 1, folder = 2, fifo = 5, link = 7 };
  return S_ISREG(mode) ? file : S_ISDIR(mode) ? folder : S_ISLNK(mode) ? link : fifo;
}

result<std::string> encode_attributes(const xattr_map& attributes) {
  constexpr std::array<std::pair<std::string_view, uint8_t>, 4> prefixes{
      {{"user.", 1},
       {"system.posix_acl_access", 2},
       {"system.posix_acl_default", 3},
       {"security.", 6}}};
  constexpr size_t max_bytes = std::numeric_limits<uint16_t>::max();
  std::string encoded(attributes.empty() ? 0 : attribute_header_bytes, '\0');
  for (const auto& [name, value] : attributes) {
    for (const auto& [prefix, index] : prefixes) {
      if (!name.starts_with(prefix)) continue;
      const std::string rest = name.substr(prefix.size());
      encoded += fields<uint8_t, uint8_t, uint16_t>(rest.size(), index, value.size());
      encoded.append(rest).append(value);
      encoded.resize(round_up(encoded.size(), 4));
    }
    if (value.size() > max_bytes || encoded.size() > 4 * max_bytes)
      return fail(code::LIMIT, "its extended attributes are over 256 KiB, or one is over 64 KiB");
  }
  return encoded;
}

struct dirent {
  std::string name;
  uint64_t inode;
  uint8_t type;
};

/// Each block has its entries, and then their names.
std::string encode_folder(std::vector<dirent> entries) {
  std::ranges::sort(entries, {}, &dirent::name);
  std::string encoded;
  for (auto first = entries.begin(), last = first; first != entries.end(); first = last) {
    for (size_t used = 0;
         last != entries.end() && (used += dirent_bytes + last->name.size()) <= page;)
      ++last;
    std::string names;
    for (auto each = first; each != last; ++each) {
      encoded += fields<uint64_t, uint16_t, uint8_t, uint8_t>(
          each->inode, (last - first) * dirent_bytes + names.size(), each->type, 0);
      names += each->name;
    }
    encoded += names;
    encoded.resize(round_up(encoded.size(), page));
  }
  return encoded;
}

class builder {
 public:
  explicit builder(int image) : image_(image) {}

  result<> visit(const tree_entry& entry) {
    const struct stat& status = entry.status;
    if (!packer::can_pack(status)) return fail(code::UNSUPPORTED, "is a device or a socket");
    const std::pair identity(status.st_dev, status.st_ino);
    if (const auto first = linked_.find(identity); first != linked_.end()) {
      list(entry, first->second);
      return {};
    }
    os::unique_fd file;
    inode made{status};
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
      file = SPACE_TRY(os::open_at(entry.parent, entry.name, read_flags | O_NOFOLLOW));
      made.attributes = SPACE_TRY(read_xattrs(file.get()).and_then(encode_attributes));
    }
    made.number = take_slots(inode_bytes + made.attributes.size());
    list(entry, made.number);
    if (S_ISDIR(status.st_mode)) {
      const uint8_t type = type_code(status.st_mode);
      const uint64_t parent = open_.empty() ? made.number : open_.back().own.number;
      open_.push_back({made, {{".", made.number, type}, {"..", parent, type}}});
      return {};
    }
    if (status.st_nlink > 1) linked_[identity] = made.number;
    if (file) return add_contents(made, file.get());
    return add_data(made, S_ISLNK(status.st_mode) ? SPACE_TRY(link_target(entry.parent, entry.name))
                                                  : std::string());
  }

  result<> leave() {
    folder done = std::move(open_.back());
    open_.pop_back();
    root_ = done.own.number;
    done.own.status.st_nlink = std::ranges::count(done.entries, type_code(S_IFDIR), &dirent::type);
    return add_data(done.own, encode_folder(std::move(done.entries)));
  }

  result<> finish() const {
    constexpr uint32_t magic = 0xE0F5E1E2;
    constexpr uint32_t has_mtimes = 2;
    constexpr uint8_t page_bits = 12;
    constexpr std::string_view uuid = "a SPACE template";
    SPACE_SYS(::ftruncate(image_, static_cast<off_t>(end_)), "size the image");
    // No checksum, no build time, and inodes are counted from the image's start.
    return put(superblock_offset,
               fields<uint32_t, uint32_t, uint32_t, uint8_t, uint8_t, uint16_t, uint64_t, uint64_t,
                      uint32_t, uint32_t, uint32_t, uint32_t>(
                   magic, 0, has_mtimes, page_bits, 0, root_, inodes_, 0, 0, end_ / page, 0, 0)
                   .append(uuid));
  }

 private:
  struct inode {
    struct stat status;
    std::string attributes;
    uint64_t number = 0;
  };

  struct folder {
    inode own;
    std::vector<dirent> entries;
  };

  void list(const tree_entry& entry, uint64_t number) {
    if (!open_.empty())
      open_.back().entries.push_back({entry.name, number, type_code(entry.status.st_mode)});
  }

  uint64_t take_blocks(uint64_t bytes) { return std::exchange(end_, end_ + round_up(bytes, page)); }

  uint64_t take_slots(uint64_t bytes) {
    if (next_slot_ + bytes > round_up(next_slot_, page)) next_slot_ = take_blocks(bytes);
    ++inodes_;
    return std::exchange(next_slot_, next_slot_ + round_up(bytes, slot_bytes)) / slot_bytes;
  }

  /// Returns where its data belongs.
  result<uint64_t> add_inode(const inode& made, uint64_t size) {
    constexpr uint16_t extended_and_plain = 1;
    const uint64_t place = take_blocks(size);
    if (end_ / page > std::numeric_limits<uint32_t>::max())
      return fail(code::LIMIT, "the files are over 16 TiB, with their holes");
    const struct stat& status = made.status;
    const size_t attribute_words =
        made.attributes.empty() ? 0 : (made.attributes.size() - attribute_header_bytes) / 4 + 1;
    std::string encoded = fields<uint16_t, uint16_t, uint16_t, uint16_t, uint64_t, uint32_t,
                                 uint32_t, uint32_t, uint32_t, uint64_t, uint32_t, uint32_t>(
        extended_and_plain, attribute_words, status.st_mode, 0, size, size > 0 ? place / page : 0,
        made.number, status.st_uid, status.st_gid, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
        status.st_nlink);
    encoded.resize(inode_bytes);
    SPACE_TRY(put(made.number * slot_bytes, encoded + made.attributes));
    return place;
  }

  result<> add_data(const inode& made, std::string_view data) {
    return put(SPACE_TRY(add_inode(made, data.size())), data);
  }

  // The file's holes become the image's.
  result<> add_contents(const inode& made, int file) {
    const uint64_t size = made.status.st_size;
    const uint64_t place = SPACE_TRY(add_inode(made, size));
    for (const extent& part : data_extents(file, made.status)) {
      SPACE_TRY(seek(place + part.offset));
      const auto end = static_cast<off_t>(part.offset + part.size);
      for (auto at = static_cast<off_t>(part.offset); at < end;) {
        if (SPACE_SYS(::sendfile(image_, file, &at, end - at), "copy it to the image") == 0)
          return fail(code::INVALID, "shrank while it was read");
      }
    }
    return {};
  }

  result<> seek(uint64_t offset) const {
    SPACE_SYS(::lseek(image_, static_cast<off_t>(offset), SEEK_SET), "seek in the image");
    return {};
  }

  result<> put(uint64_t offset, std::string_view data) const {
    SPACE_TRY(seek(offset));
    return os::write_all(image_, data);
  }

  int image_;
  uint64_t end_ = page;
  uint64_t next_slot_ = superblock_offset + superblock_bytes;
  uint64_t inodes_ = 0;
  uint64_t root_ = 0;
  std::vector<folder> open_;
  std::map<std::pair<dev_t, ino_t>, uint64_t> linked_;
};

}  // namespace
}  // namespace erofs

result<> write_erofs(int root, int image) {
  erofs::builder out(image);
  SPACE_TRY(walk(
      root, "", "/",
      [&](const tree_entry& entry) { return out.visit(entry).map([] { return step::enter; }); },
      [&](const tree_entry& /*folder*/) { return out.leave(); }));
  return out.finish();
}

}  // namespace space::archive
