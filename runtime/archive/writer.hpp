#pragma once

#include <memory>
#include <optional>
#include <span>

#include "runtime/archive/header.hpp"
#include "runtime/archive/stream.hpp"

struct archive;

namespace space::archive {

struct extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// Encodes a pax tar stream. Without `finish` the stream has no end marker, so a reader can tell.
class writer {
 public:
  /// Names of any bytes need a keyword in each header, which GNU tar warns of.
  enum class names { any_bytes, ascii };

  explicit writer(sink output, names allowed = names::any_bytes);
  writer(const writer&) = delete;
  writer& operator=(const writer&) = delete;
  ~writer();

  /// Starts an entry. For a file with holes, `extents` says where its data is.
  result<> add(const header& entry, std::span<const extent> extents = {});

  /// The current file's data, in order.
  result<> write(uint64_t offset, std::string_view data);

  /// The same for data that `send` puts on the stream by a way of its own. Both return how much.
  result<size_t> write_by(uint64_t offset, const std::function<result<size_t>()>& send);

  result<> finish();

 private:
  result<> check(int64_t status) const;

  buffered_sink output_;
  uint64_t offset_ = 0;
  bool is_muted_ = false;
  std::optional<error> stopped_;
  std::unique_ptr<::archive, int (*)(::archive*)> handle_;
};

}  // namespace space::archive
