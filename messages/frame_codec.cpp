#include "messages/frame_codec.hpp"

#include <algorithm>

namespace space {
namespace {

constexpr std::array<char, 2> frame_magic{'S', 'P'};
static_assert(sizeof(frame_header) == 12);

result<> check(const frame_header& header, size_t max_reply_bytes) {
  if (header.magic != frame_magic) return fail(code::PROTOCOL, "this is not SPACE's protocol");
  if (header.kind > frame_kind::close) {
    return fail(code::PROTOCOL, "a frame of unknown kind ", static_cast<int>(header.kind));
  }
  if (header.channel > channel::errors) {
    return fail(code::PROTOCOL, "a frame for unknown channel ", static_cast<int>(header.channel));
  }
  const bool in_window = header.kind == frame_kind::data || header.kind == frame_kind::event;
  size_t limit = in_window ? max_data_bytes : max_frame_bytes;
  if (header.kind == frame_kind::close) limit = max_reply_bytes;
  if (header.length > limit) {
    return fail(code::PROTOCOL, "a frame of ", header.length, " bytes; the limit is ", limit);
  }
  if (header.kind == frame_kind::credit && header.length != sizeof(uint32_t)) {
    return fail(code::PROTOCOL, "a credit frame of ", header.length, " bytes");
  }
  return {};
}

}  // namespace

std::span<char> frame_decoder::room() {
  if (partial_) return {partial_->payload.data() + filled_, partial_->payload.size() - filled_};
  std::memmove(staging_.data(), staging_.data() + start_, end_ - start_);
  end_ -= std::exchange(start_, 0);
  return std::span(staging_).subspan(end_);
}

void frame_decoder::received(size_t count) { (partial_ ? filled_ : end_) += count; }

result<std::optional<frame>> frame_decoder::next(size_t max_reply_bytes) {
  if (!partial_) {
    frame_header header{};
    if (end_ - start_ < sizeof header) return std::nullopt;
    std::memcpy(&header, staging_.data() + start_, sizeof header);
    SPACE_TRY(check(header, max_reply_bytes));
    start_ += sizeof header;
    partial_ = frame{header.stream, header.kind, header.channel, bytes::allocate(header.length)};
    filled_ = std::min<size_t>(header.length, end_ - start_);
    std::copy_n(staging_.data() + start_, filled_, partial_->payload.data());
    start_ += filled_;
  }
  if (filled_ < partial_->payload.size()) return std::nullopt;
  return std::exchange(partial_, std::nullopt);
}

void frame_encoder::push(frame outgoing) {
  const auto length = static_cast<uint32_t>(outgoing.payload.size());
  queued_bytes_ += sizeof(frame_header) + length;
  queue_.push_back({{length, outgoing.stream, outgoing.kind, outgoing.channel, frame_magic},
                    std::move(outgoing.payload)});
}

size_t frame_encoder::peek(std::span<std::string_view> pieces) const {
  size_t used = 0;
  size_t skip = written_of_first_;
  for (const entry& queued : queue_) {
    const std::string_view header(reinterpret_cast<const char*>(&queued.header),
                                  sizeof queued.header);
    for (const std::string_view piece : {header, queued.payload.view()}) {
      if (used == pieces.size()) return used;
      if (skip < piece.size()) pieces[used++] = piece.substr(skip);
      skip -= std::min(skip, piece.size());
    }
  }
  return used;
}

void frame_encoder::written(size_t count) {
  queued_bytes_ -= count;
  written_of_first_ += count;
  while (!queue_.empty()) {
    const size_t size = sizeof(frame_header) + queue_.front().payload.size();
    if (written_of_first_ < size) break;
    written_of_first_ -= size;
    queue_.pop_front();
  }
}

}  // namespace space
