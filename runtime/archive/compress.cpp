#include "runtime/archive/compress.hpp"

#include <zstd.h>

namespace space::archive {

compressor::compressor(sink output)
    : output_(std::move(output)), context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {}

result<> compressor::encode(std::string_view data, bool is_last) {
  ZSTD_inBuffer input{data.data(), data.size(), 0};
  for (;;) {
    ZSTD_outBuffer encoded{buffer_.data(), buffer_.size(), 0};
    const size_t unflushed = ZSTD_compressStream2(context_.get(), &encoded, &input,
                                                  is_last ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(unflushed) != 0) {
      return fail(code::INTERNAL, "compress: ", ZSTD_getErrorName(unflushed));
    }
    if (encoded.pos > 0) SPACE_TRY(output_(buffer_.view().substr(0, encoded.pos)));
    if (is_last ? unflushed == 0 : input.pos == input.size) return {};
  }
}

}  // namespace space::archive
