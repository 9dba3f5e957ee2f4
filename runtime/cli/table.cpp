#include "runtime/cli/table.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr size_t column_gap = 2;

size_t characters_in(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string render(const table& rows) {
  std::vector<size_t> widths;
  for (const table_row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], characters_in(printable(row[column])));
    }
  }
  std::string text;
  for (const table_row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line += cell + std::string(widths[column] - characters_in(cell) + column_gap, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace space::cli
