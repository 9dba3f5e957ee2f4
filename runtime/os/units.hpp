// Sizes and durations, as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "messages/result.hpp"

namespace space {

constexpr uint64_t kibibyte = 1024;
constexpr uint64_t mebibyte = 1024 * kibibyte;
constexpr uint64_t gibibyte = 1024 * mebibyte;

/// "512m", "512 MiB", "1.5G", "100B". Units are powers of 1024 however they are spelled. A bare
/// number other than 0 is refused: it could mean bytes or megabytes.
result<uint64_t> parse_size(std::string_view text);

/// "90s", "2h", "1h30m", "1.5 min", "250ms". A bare number is seconds, as for timeout(1).
result<std::chrono::milliseconds> parse_duration(std::string_view text);

/// "512 MiB", "1.5 GiB".
std::string format_size(uint64_t bytes);

/// The two largest units: "1h 30m", "45s", "250ms".
std::string format_duration(std::chrono::milliseconds duration);

int64_t unix_ms_now();

}  // namespace space
