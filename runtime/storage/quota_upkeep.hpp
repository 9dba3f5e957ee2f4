#pragma once

#include "messages/result.hpp"

namespace space::storage {

/// Does what btrfs leaves to its administrator: removes the quota groups of subvolumes that are
/// gone, and has the counts made anew if it has stopped keeping them. Needs root, and blocks.
result<> keep_up_quotas(int filesystem);

}  // namespace space::storage
