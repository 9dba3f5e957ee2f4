// Small exchanges with a peer that may hang, on sockets or non-blocking devices. Calls block.
#pragma once

#include <chrono>

#include "runtime/os/fd.hpp"

namespace space::os {

result<> send_mark(int fd, std::string_view mark, std::chrono::milliseconds patience);

/// Reads up to and including `mark`, and no further. Returns the last 64 KiB before it.
result<std::string> skip_to_mark(int fd, std::string_view mark, std::chrono::milliseconds patience);

}  // namespace space::os
