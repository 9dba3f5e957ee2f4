#include "runtime/e2b/body_reader.hpp"

#include "runtime/os/text.hpp"

namespace space::e2b {

result<body_reader> body_reader::open(exchange& http) {
  body_reader opened(http);
  const std::string coding = lower_case(http.header("Content-Encoding"));
  if (coding == "gzip") {
    opened.inflater_ = std::make_unique<egress::inflater>();
  } else if (!coding.empty() && coding != "identity") {
    return fail(code::INVALID, "the Content-Encoding ", in_quotes(coding), " is not gzip");
  }
  return opened;
}

result<std::string_view> body_reader::next_piece() {
  if (!inflater_) return http_.read_body();
  for (;;) {
    const std::string_view decoded = SPACE_TRY(inflater_->next());
    if (!decoded.empty()) return decoded;
    const std::string_view piece = SPACE_TRY(http_.read_body());
    if (piece.empty() && inflater_->is_whole()) return piece;
    if (piece.empty()) return fail(code::INVALID, "the compressed body is cut short");
    inflater_->add(piece);
  }
}

result<std::string_view> body_reader::peek(size_t wanted) {
  while (buffer_.size() - taken_ < wanted) {
    buffer_.erase(0, std::exchange(taken_, 0));
    const std::string_view piece = SPACE_TRY(next_piece());
    if (piece.empty()) break;
    buffer_ += piece;
  }
  return std::string_view(buffer_).substr(taken_);
}

}  // namespace space::e2b
