// The contents of a regular file, or the target of a symbolic link. Nothing else is ever opened.
#pragma once

#include "runtime/archive/tree.hpp"

namespace space::changes {

inline bool has_contents(const archive::tree_entry& entry) {
  return S_ISREG(entry.status.st_mode) || S_ISLNK(entry.status.st_mode);
}

/// The caller has checked its size.
result<std::string> contents_of(const archive::tree_entry& entry);

/// For two entries of one type. Holes that they share are not read.
result<bool> have_same_contents(const archive::tree_entry& one, const archive::tree_entry& other);

}  // namespace space::changes
