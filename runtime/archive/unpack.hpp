// Turns a tar stream, which may be hostile, into files.
#pragma once

#include <map>
#include <optional>

#include "runtime/archive/reader.hpp"
#include "runtime/archive/tree.hpp"
#include "runtime/archive/whiteouts.hpp"

namespace space::archive {

struct unpack_options {
  /// What the user calls the root, for messages.
  std::string shown_root;
  /// The tree path that the archive's "." gets.
  std::string top;
  links link_policy = links::refuse;

  /// An image keeps its owners, setuid bits and extended attributes, and its entries replace
  /// whatever is in their way. A copy drops those, leaves a folder that exists as it is, and fails
  /// where only one side is a folder.
  bool is_image = false;
  /// For a copy: whose the files become, if not the caller's.
  std::optional<ownership> owner;

  /// Of all archives together. Holes are free.
  uint64_t max_bytes = unlimited;
  uint64_t max_entries = unlimited;
};

/// Unpacks archives, one over another, into the folder `root`, which the caller keeps open. A file
/// replaces another only once it is whole. Devices and sockets are passed over. Calls block.
class unpacker {
 public:
  unpacker(int root, unpack_options options);

  result<> unpack(reader& input);

  /// The same for an OCI layer, in which `.wh.` names delete.
  result<> unpack_layer(reader& input);

  /// Gives the folders their times and final modes, which would not have let them be filled. If
  /// they have been moved, `root` says where to.
  result<> finish(int root);

 private:
  struct unfinished_folder {
    ino_t inode;
    mode_t mode;
    timespec modified;
  };
  /// Makes an entry called `name`, as a system call does: -1 and EEXIST if that is taken.
  using maker = std::function<int(const char* name)>;
  /// Completes it. `made` is what the maker returned.
  using filler = std::function<result<>(const std::string& name, int made)>;

  result<> add(const header& entry, reader& input);
  result<int> open_or_make(const std::string& folder_path);
  result<> add_folder(int parent, const header& entry);
  result<bool> clear_way_for_folder(int parent, const header& entry);
  result<> add_file(int parent, const header& entry, reader& input);
  result<> add_symlink(int parent, const header& entry);
  result<> add_hard_link(int parent, const header& entry);
  result<> add_fifo(int parent, const header& entry);
  result<> put(int parent, const header& entry, const maker& make, const filler& fill);
  result<> replace(int parent, const std::string& draft, const std::string& name);
  result<> write_data(int fd, const header& entry, reader& input);
  result<> set_attributes(int fd, const header& entry) const;
  result<> count_entry();
  std::optional<ownership> owner_for(const header& entry) const;
  mode_t mode_for(const header& entry) const;

  int root_;
  unpack_options options_;
  folder_cursor folders_;
  std::optional<whiteouts> whiteouts_;
  std::map<std::string, unfinished_folder> unfinished_;
  size_t unfinished_bytes_ = 0;
  uint64_t bytes_ = 0;
  uint64_t entries_ = 0;
};

/// An error unless a copy may put a folder, or something else, where `existing` is.
result<> check_replaceable(const struct stat& existing, bool by_folder);

/// A hidden name that nothing else has, for what is not yet whole.
std::string draft_name();

}  // namespace space::archive
