#pragma once

#include <optional>

#include "runtime/archive/header.hpp"
#include "runtime/archive/libarchive_input.hpp"

namespace space::archive {

/// Parses an uncompressed tar stream, which may be hostile, in bounded memory.
class reader {
 public:
  struct options {
    /// Only the end marker tells a whole archive from one cut between two entries. `umoci insert`
    /// omits it, and the last file's padding too, but there a digest does the same job.
    bool needs_end_marker = true;
    libarchive_input::skipper skip;
  };

  struct piece {
    uint64_t offset = 0;
    std::string_view data;
  };

  explicit reader(source input) : reader(std::move(input), options()) {}
  reader(source input, options chosen);

  /// The next entry, or nothing at the end.
  result<std::optional<header>> next();

  /// What `next` will return.
  result<std::optional<header>> peek();

  /// The next data of the current file, valid until the next call. Empty at its end.
  result<piece> read();

  /// Straight after `next`, where in the stream that file's data starts.
  uint64_t position() const;

 private:
  result<std::string_view> supply(const source& input);

  libarchive_input input_;
  bool needs_end_marker_;
  bool is_open_ = false;
  bool has_ended_ = false;
  bool is_padded_ = false;
  uint64_t supplied_bytes_ = 0;
  std::optional<size_t> header_bytes_;  // Set while a header is being parsed.
  std::optional<header> peeked_;
};

}  // namespace space::archive
