#pragma once

#include <cstdlib>

#include "messages/frame.hpp"

namespace space {

/// Call before many large frames arrive. glibc would give each freed window of them back to the
/// kernel, and fault it in again for the next. It stops that once it has freed a larger block.
/// Unlike mallopt, this overrides no choice of the program's own.
inline void keep_freed_frames() {
  void* volatile block = std::malloc(4 * stream_window);
  std::free(block);
}

}  // namespace space
