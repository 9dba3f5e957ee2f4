#pragma once

#include <memory>

#include "messages/bytes.hpp"
#include "runtime/archive/stream.hpp"

struct ZSTD_CCtx_s;

namespace space::archive {

/// A sink that passes on one zstd frame.
class compressor {
 public:
  explicit compressor(sink output);

  result<> write(std::string_view data) { return encode(data, /*is_last=*/false); }
  result<> finish() { return encode("", /*is_last=*/true); }

 private:
  result<> encode(std::string_view data, bool is_last);

  sink output_;
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
  bytes buffer_ = bytes::allocate(block_bytes);
};

}  // namespace space::archive
