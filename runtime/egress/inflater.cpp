#include "runtime/egress/inflater.hpp"

namespace space::egress {
namespace {

constexpr size_t piece_bytes = 64 << 10;
constexpr int gzip_or_zlib = MAX_WBITS + 32;
constexpr int no_header = -MAX_WBITS;  // What some servers mean by "deflate".

bool has_header(std::string_view start) {
  const int both = static_cast<uint8_t>(start[0]) << 8 | static_cast<uint8_t>(start[1]);
  return both == 0x1f8b || ((both & 0x8f00) == 0x0800 && both % 31 == 0);
}

}  // namespace

inflater::inflater() { inflateInit(&stream_); }
inflater::~inflater() { ::inflateEnd(&stream_); }

result<std::string_view> inflater::next() {
  for (;;) {
    if (is_between_streams_ && input_.size() < 2) return std::string_view();
    if (is_between_streams_)
      ::inflateReset2(&stream_, has_header(input_) ? gzip_or_zlib : no_header);
    output_.resize(piece_bytes);
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = input_.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
    stream_.avail_out = output_.size();
    const int status = ::inflate(&stream_, Z_SYNC_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      return fail(code::PROTOCOL, "its compressed body is damaged");
    input_.erase(0, input_.size() - stream_.avail_in);
    is_between_streams_ = status == Z_STREAM_END;
    const size_t made = output_.size() - stream_.avail_out;
    if (made > 0 || !is_between_streams_) return std::string_view(output_.data(), made);
  }
}

}  // namespace space::egress
