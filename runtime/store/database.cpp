#include "runtime/store/database.hpp"

#include "runtime/os/text.hpp"

namespace space {

result<std::string> database::missing_steps(std::string_view version,
                                            std::span<const char* const> migrations) {
  const size_t done = to_number(version).value_or(SIZE_MAX);
  if (done > migrations.size()) {
    return fail(code::UNSUPPORTED, "it has format version ", done,
                ", from a newer spaced; this one reads up to ", migrations.size());
  }
  std::string script;
  for (const char* step : migrations.subspan(done)) script += step;
  return script;
}

std::string sortable(uint64_t number) {
  std::string key(sizeof number, '\0');
  for (auto digit = key.rbegin(); digit != key.rend(); ++digit, number >>= 8)
    *digit = static_cast<char>(number);
  return key;
}

uint64_t from_sortable(std::string_view key) {
  uint64_t number = 0;
  for (const unsigned char digit : key) number = number << 8 | digit;
  return number;
}

}  // namespace space
