// Turns a file or a tree into a pax tar stream.
#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/archive/tree.hpp"

namespace space::archive {

struct pack_options {
  /// What the user calls the top, for messages.
  std::string shown_root;
  /// Record owners and extended attributes, as an image needs.
  bool keep_identity = false;
  /// Asked about each regular file beneath the top, which is open as `fd`.
  std::function<bool(const tree_entry&, int fd)> leave_out;
  /// Told of each socket and device, which cannot be packed.
  std::function<void(const std::string& line)> on_skipped;
  /// The pipe that the output goes to, if any. The pages of large files then enter it uncopied.
  int output_pipe = -1;
};

/// Opens a file or folder for `pack`. Links in `path` are followed, as far as `resolve` allows.
result<os::unique_fd> open_for_packing(const std::string& path, uint64_t resolve = 0);

/// Packs the open file or folder `top` under the name ".", and all beneath it in byte order.
/// Follows no link. After a failure the stream lacks its end marker. Blocks.
result<> pack(int top, const sink& output, const pack_options& options = {});

}  // namespace space::archive
