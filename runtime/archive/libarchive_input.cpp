#include "runtime/archive/libarchive_input.hpp"

#include <archive.h>

namespace space::archive {

libarchive_input::libarchive_input(source input, skipper skip)
    : input_(std::move(input)),
      skip_(std::move(skip)),
      handle_(archive_read_new(), archive_read_free) {}

int libarchive_input::open() {
  const auto read = [](::archive*, void* context, const void** data) -> la_ssize_t {
    auto& self = *static_cast<libarchive_input*>(context);
    const auto block = self.input_();
    if (!block) {
      self.input_error_ = block.error();
      return ARCHIVE_FATAL;
    }
    *data = block->data();
    return static_cast<la_ssize_t>(block->size());
  };
  // Zero tells libarchive to read its way forward instead.
  const auto skip = [](::archive*, void* context, la_int64_t count) -> la_int64_t {
    const auto& self = *static_cast<libarchive_input*>(context);
    return self.skip_ && self.skip_(count) ? count : 0;
  };
  return archive_read_open2(get(), this, nullptr, read, skip, nullptr);
}

failure libarchive_input::problem(std::string_view what) const {
  if (input_error_) return failure(*input_error_);
  const char* detail = archive_error_string(get());
  if (detail == nullptr) return fail(code::INVALID, what);
  return fail(code::INVALID, what, " (", detail, ")");
}

}  // namespace space::archive
