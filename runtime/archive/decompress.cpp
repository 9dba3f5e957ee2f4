#include "runtime/archive/decompress.hpp"

#include <archive.h>
#define ZLIB_CONST
#include <zlib.h>

#include <memory>

#include "messages/bytes.hpp"
#include "runtime/archive/libarchive_input.hpp"

namespace space::archive {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view damaged = "the compressed data is damaged or cut short";

bool is_gzip(std::string_view head) { return head.starts_with("\x1f\x8b\x08"); }
bool is_xz(std::string_view head) { return head.starts_with("\xfd\x37zXZ\0"sv); }

bool is_bzip2(std::string_view head) {
  return head.size() >= signature_bytes && head.starts_with("BZh") && head.substr(4, 6) == "1AY&SY";
}

/// pzstd starts with a skippable frame.
bool is_zstd(std::string_view head) {
  return head.starts_with("\x28\xb5\x2f\xfd") || head.starts_with("\x50\x2a\x4d\x18");
}

/// On zlib itself, because libarchive does not verify gzip's checksum.
class gzip_decoder {
 public:
  explicit gzip_decoder(source input) : input_(std::move(input)) {
    constexpr int with_gzip_header = 16;
    inflateInit2(&stream_, MAX_WBITS + with_gzip_header);
  }
  gzip_decoder(const gzip_decoder&) = delete;
  gzip_decoder& operator=(const gzip_decoder&) = delete;
  ~gzip_decoder() { inflateEnd(&stream_); }

  result<std::string_view> next() {
    stream_.next_out = reinterpret_cast<Bytef*>(buffer_.data());
    stream_.avail_out = buffer_.size();
    while (stream_.avail_out == buffer_.size()) {
      if (unread_.empty()) unread_ = SPACE_TRY(input_());
      if (unread_.empty() && is_between_members_) break;
      if (unread_.empty()) return fail(code::INVALID, damaged);
      // Zeros may pad a member.
      while (is_between_members_ && unread_.starts_with('\0')) unread_.remove_prefix(1);
      if (!unread_.empty()) SPACE_TRY(inflate_some());
    }
    return buffer_.view().substr(0, buffer_.size() - stream_.avail_out);
  }

 private:
  result<> inflate_some() {
    stream_.next_in = reinterpret_cast<const Bytef*>(unread_.data());
    stream_.avail_in = unread_.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    unread_.remove_prefix(unread_.size() - stream_.avail_in);
    is_between_members_ = status == Z_STREAM_END;
    if (is_between_members_) inflateReset(&stream_);
    if (status == Z_OK || status == Z_STREAM_END) return {};
    return fail(code::INVALID, damaged, " (", stream_.msg ? stream_.msg : zError(status), ")");
  }

  source input_;
  std::string_view unread_;
  z_stream stream_{};
  bool is_between_members_ = false;
  bytes buffer_ = bytes::allocate(block_bytes);
};

result<source> libarchive_decoder(source input, int (*enable_filter)(::archive*)) {
  const auto decoder = std::make_shared<libarchive_input>(std::move(input));
  enable_filter(decoder->get());
  archive_read_support_format_raw(decoder->get());
  archive_entry* only_entry = nullptr;
  if (decoder->open() != ARCHIVE_OK ||
      archive_read_next_header(decoder->get(), &only_entry) != ARCHIVE_OK) {
    return decoder->problem(damaged);
  }
  return [decoder]() -> result<std::string_view> {
    const void* data = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(decoder->get(), &data, &size, &offset);
    if (status == ARCHIVE_EOF) return std::string_view();
    if (status != ARCHIVE_OK) return decoder->problem(damaged);
    return std::string_view(static_cast<const char*>(data), size);
  };
}

}  // namespace

bool is_compressed(std::string_view head) {
  return is_gzip(head) || is_zstd(head) || is_xz(head) || is_bzip2(head);
}

result<source> decompress(source input) {
  const std::string head = SPACE_TRY(peek(input, signature_bytes));
  if (is_zstd(head)) return libarchive_decoder(std::move(input), archive_read_support_filter_zstd);
  if (is_xz(head)) return libarchive_decoder(std::move(input), archive_read_support_filter_xz);
  if (is_bzip2(head)) {
    return libarchive_decoder(std::move(input), archive_read_support_filter_bzip2);
  }
  if (!is_gzip(head)) return input;
  return [decoder = std::make_shared<gzip_decoder>(std::move(input))] { return decoder->next(); };
}

}  // namespace space::archive
