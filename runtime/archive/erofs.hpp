// Turns a tree into an EROFS image, which a kernel can mount.
//
// mkfs.erofs 1.5 fails on long names and paths, leaves out whatever is called lost+found, and fills
// holes. Nor do its versions agree on a layout.
#pragma once

#include "messages/result.hpp"

namespace space::archive {

/// Fills the empty file `image` from the folder `root`, which must not change meanwhile. Blocks.
///
/// The bytes depend only on names, contents, modes, owners, modification times, hard links and
/// portable attributes. They are part of the stored format: a machine's saved memory refers to
/// places in the image, and may be restored beside one that was made anew.
result<> write_erofs(int root, int image);

}  // namespace space::archive
