// Output that may be too long for a model: its start and end are shown, and the rest can be read.
#pragma once

#include <map>
#include <mutex>

#include "messages/result.hpp"

namespace space::mcp {

/// Of one answer. Several clients refuse or cut much more.
constexpr size_t max_shown_bytes = 24 << 10;

/// At most `size` bytes from the start, and no part of a UTF-8 character.
std::string_view whole_characters(std::string_view text, size_t size);

/// Appends "[note]" as a line of its own.
void add_note(std::string& text, std::string_view note);

struct long_output {
  void add(std::string_view piece);

  std::string start;
  std::string end;
  uint64_t size = 0;
};

/// Keeps the newest outputs that were cut. Any thread may call it.
class output_store {
 public:
  /// All of it, or its start and end around a note that says how to read the rest.
  std::string abridge(long_output output);

  result<std::string> read(int64_t id, uint64_t offset) const;

 private:
  int64_t keep(long_output output);

  mutable std::mutex mutex_;
  std::map<int64_t, long_output> outputs_;
  int64_t last_id_ = 0;
  size_t kept_bytes_ = 0;
};

}  // namespace space::mcp
