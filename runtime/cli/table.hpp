#pragma once

#include <string>
#include <vector>

namespace space::cli {

using table_row = std::vector<std::string>;
using table = std::vector<table_row>;

/// Aligned columns, one line a row. Cells may hold any bytes: they are made printable.
std::string render(const table& rows);

}  // namespace space::cli
