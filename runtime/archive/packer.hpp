#pragma once

#include <map>

#include "messages/bytes.hpp"
#include "runtime/archive/pack.hpp"
#include "runtime/archive/writer.hpp"

namespace space::archive {

/// Opening must not wait for a FIFO's writer, or take a terminal.
constexpr int read_flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;

/// Packs the entries that it is given, one by one. `options` must outlive it. Calls block.
class packer {
 public:
  packer(const sink& output, const pack_options& options) : out_(output), options_(options) {}

  /// False for sockets and devices, which `add` passes over.
  static bool can_pack(const struct stat& status);

  result<> add(const tree_entry& entry);

  /// The same for a regular file that is open.
  result<> add_contents(const std::string& path, int fd, const struct stat& status);

  /// The same for a file whose size says nothing of its contents, as in /proc.
  result<> add_unsized(const std::string& path, int fd, const struct stat& status);

  /// Says, in an OCI layer, that `path` is deleted.
  result<> add_whiteout(const std::string& path);

  result<> finish();

 private:
  header describe(const std::string& path, const struct stat& status, entry_kind kind);
  result<> add_file(const tree_entry& entry);
  result<> add_folder(const tree_entry& entry);
  result<> add_special(const tree_entry& entry);
  result<> add_data(int fd, extent part);
  result<size_t> add_some(int fd, extent part);

  writer out_;
  const pack_options& options_;
  bytes buffer_ = bytes::allocate(block_bytes);
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
};

}  // namespace space::archive
