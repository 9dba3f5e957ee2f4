#pragma once

#include <cstring>
#include <memory>
#include <string_view>

namespace space {

/// A view that keeps its buffer alive, so that bulk data passes between owners without a copy.
class bytes {
 public:
  bytes() = default;

  /// Uninitialised: fill it through `data` before sharing it.
  static bytes allocate(size_t size) {
    bytes fresh;
    if (size > 0) fresh.buffer_ = std::make_shared_for_overwrite<char[]>(size);
    fresh.data_ = fresh.buffer_.get();
    fresh.size_ = size;
    return fresh;
  }

  static bytes copy_of(std::string_view text) {
    bytes copy = allocate(text.size());
    text.copy(copy.data_, text.size());
    return copy;
  }

  char* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view view() const { return {data_, size_}; }

  bytes first(size_t count) const {
    bytes part = *this;
    part.size_ = std::min(count, size_);
    return part;
  }

  bytes after(size_t count) const {
    bytes part = *this;
    count = std::min(count, size_);
    part.data_ += count;
    part.size_ -= count;
    return part;
  }

 private:
  std::shared_ptr<char[]> buffer_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace space
