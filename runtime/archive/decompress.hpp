#pragma once

#include "runtime/archive/stream.hpp"

namespace space::archive {

/// How much of a stream `is_compressed` needs to see.
constexpr size_t signature_bytes = 10;

bool is_compressed(std::string_view head);

/// Undoes gzip, zstd, xz or bzip2, and passes anything else through. A checksum is verified only
/// when the result is read to its end.
result<source> decompress(source input);

}  // namespace space::archive
