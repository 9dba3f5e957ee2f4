#pragma once

#include <string_view>
#include <vector>

namespace space::e2b {

struct source_file {
  std::string_view name;
  std::string_view text;
};

/// The files of the folder `kernel`.
std::vector<source_file> kernel_source();

}  // namespace space::e2b
