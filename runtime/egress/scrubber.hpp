// Blanks out secrets in a stream. Its length stays the same, so its framing holds. No I/O.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace space::egress {

/// Secrets, in each encoding that a server is likely to echo them in.
class needles {
 public:
  needles() = default;
  explicit needles(std::span<const std::string> secrets);

  /// Shares the other's tables, and so is quick.
  void include(const needles& other);

  bool empty() const { return tables_.empty(); }
  size_t longest() const;

  struct match {
    size_t start;
    size_t size;
  };
  std::vector<match> find_all(std::string_view text) const;

  /// How much of the end of `text` could be the start of one.
  size_t undecided_tail(std::string_view text) const;

  /// For text that is whole.
  void blank_out(std::string& text) const;

 private:
  class table;
  std::vector<std::shared_ptr<const table>> tables_;
};

class scrubber {
 public:
  explicit scrubber(std::shared_ptr<const needles> sought) : sought_(std::move(sought)) {}

  /// What can be passed on now. It is valid as long as `piece` is, and until the next call.
  std::string_view feed(std::string_view piece);

  /// What was held back. The next piece then starts a new stream.
  std::string_view finish();

 private:
  std::shared_ptr<const needles> sought_;
  std::string held_;
  std::string held_blanked_;  // Two secrets can overlap, so the first is kept whole above.
  std::string output_;
};

}  // namespace space::egress
