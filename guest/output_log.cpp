#include "guest/output_log.hpp"

#include <unistd.h>

#include <algorithm>

namespace space::guest {

ssize_t output_log::read_from(int fd, channel which, size_t most) {
  constexpr size_t smallest_block = 1024;
  most = std::min(most, max_data_bytes);
  const bool is_new_block = spare_.size() < most;
  const bytes room = is_new_block ? bytes::allocate(std::max(most, smallest_block)) : spare_;
  const ssize_t count = ::read(fd, room.data(), most);
  if (count <= 0) return count;
  if (!is_new_block && !entries_.empty() && entries_.back().channel == which) {
    entries_.back().size += count;
  } else {
    entries_.push_back({end_, static_cast<size_t>(count), which, room});
  }
  spare_ = room.after(count);
  end_ += count;
  return count;
}

frame output_log::slice(uint64_t offset) const {
  const entry& found = *std::prev(std::ranges::upper_bound(entries_, offset, {}, &entry::offset));
  return data_frame(0, found.channel, found.buffer.first(found.size).after(offset - found.offset));
}

void output_log::trim(size_t limit) {
  while (weight() > limit) entries_.pop_front();
  if (entries_.empty()) spare_ = {};
}

}  // namespace space::guest
