#pragma once

#include <memory>
#include <optional>

#include "runtime/archive/stream.hpp"

struct archive;

namespace space::archive {

/// A libarchive read handle that is fed from a source. Its callbacks point at it, so it stays put.
class libarchive_input {
 public:
  /// Passes over that many bytes of the source without reading them.
  using skipper = std::function<result<>(uint64_t)>;

  explicit libarchive_input(source input, skipper skip = {});
  libarchive_input(const libarchive_input&) = delete;
  libarchive_input& operator=(const libarchive_input&) = delete;

  ::archive* get() const { return handle_.get(); }

  /// Call once the formats are chosen. Returns libarchive's status.
  int open();

  /// Why a call failed: the source's own error, or else `what` and libarchive's words.
  failure problem(std::string_view what) const;

 private:
  source input_;
  skipper skip_;
  std::optional<error> input_error_;
  std::unique_ptr<::archive, int (*)(::archive*)> handle_;
};

}  // namespace space::archive
