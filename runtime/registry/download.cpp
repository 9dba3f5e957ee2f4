#include "runtime/registry/download.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

/// Where in the blob an answer's body starts. A server may ignore the range that it is asked for.
std::optional<uint64_t> start_of(const http_response& answer) {
  if (answer.status() != 206) return 0;
  const auto words = split(answer.header("Content-Range"), " -");
  return words.size() == 3 && words[0] == "bytes" ? to_number(words[1]) : std::nullopt;
}

class resuming_reader {
 public:
  resuming_reader(std::shared_ptr<repository> from, image_descriptor blob)
      : from_(std::move(from)), blob_(std::move(blob)) {}

  result<std::string_view> next() {
    for (int failures = 0;; ++failures) {
      auto piece = try_next();
      if (piece) return piece;
      answer_.reset();
      if (yielded_ == blob_.size && piece.error().code == code::INTERRUPTED) {
        return std::string_view();
      }
      const result<> waited = from_->wait_to_retry(piece.error(), failures);
      if (!waited) return within(waited.error(), "download ", blob_.digest);
    }
  }

 private:
  result<std::string_view> try_next() {
    if (!answer_ && yielded_ == blob_.size) return std::string_view();
    if (!answer_) SPACE_TRY(ask());
    for (;;) {
      std::string_view piece = SPACE_TRY(answer_->read());
      if (piece.empty() && yielded_ == blob_.size) return piece;
      if (piece.empty()) return ended_early();
      const uint64_t start = std::exchange(position_, position_ + piece.size());
      if (position_ > blob_.size) return wrong_size("longer");
      if (position_ <= yielded_) continue;
      piece.remove_prefix(yielded_ - start);
      yielded_ = position_;
      return piece;
    }
  }

  result<> ask() {
    answer_ = SPACE_TRY(from_->request_blob(blob_, yielded_));
    const auto start = start_of(*answer_);
    if (!start || *start > yielded_) return fail(code::PROTOCOL, "the registry sent another range");
    position_ = *start;
    return {};
  }

  failure ended_early() const {
    const bool was_whole = answer_->status() == 200 && !answer_->header("Content-Length").empty();
    return was_whole ? wrong_size("shorter") : fail(code::INTERRUPTED, "it ended early");
  }

  failure wrong_size(const char* how) const {
    return fail(code::INVALID, "it is ", how, " than its stated size, ", blob_.size, " bytes");
  }

  std::shared_ptr<repository> from_;
  image_descriptor blob_;
  std::optional<http_response> answer_;
  uint64_t position_ = 0;  // Of the answer's next byte.
  uint64_t yielded_ = 0;
};

}  // namespace

archive::source download(std::shared_ptr<repository> from, image_descriptor blob) {
  return [reader = std::make_shared<resuming_reader>(std::move(from), std::move(blob))] {
    return reader->next();
  };
}

}  // namespace space::registry
