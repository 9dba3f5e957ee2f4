#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "messages/result.hpp"

struct evp_md_ctx_st;

namespace space {

class sha256 {
 public:
  sha256();

  void add(std::string_view data);

  /// "sha256:" and 64 hexadecimal digits. Call it once.
  result<std::string> finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
  bool is_working_;
};

}  // namespace space
