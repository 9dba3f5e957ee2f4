// What `space-guest files` says of files.
#pragma once

#include "messages/delimited.hpp"
#include "messages/files.pb.h"
#include "messages/result.hpp"

namespace space::guest {

/// Does not follow a final link.
result<pb::FileEntry> entry_at(const std::string& path);

/// As a FileNews, after its length.
std::string encoded(const error& cause);

}  // namespace space::guest
