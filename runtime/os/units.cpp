#include "runtime/os/units.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "runtime/os/text.hpp"

namespace space {
namespace {

struct unit {
  std::string_view spellings;  // The first is the one shown.
  uint64_t factor;
};

constexpr std::array size_units{unit{"TiB t tb ti tib", 1024 * gibibyte},
                                unit{"GiB g gb gi gib", gibibyte},
                                unit{"MiB m mb mi mib", mebibyte},
                                unit{"KiB k kb ki kib", kibibyte}, unit{"B b byte bytes", 1}};

constexpr std::array duration_units{unit{"d day days", 86'400'000},
                                    unit{"h hr hrs hour hours", 3'600'000},
                                    unit{"m min mins minute minutes", 60'000},
                                    unit{"s sec secs second seconds", 1000}, unit{"ms msec", 1}};

constexpr double largest_quantity = 1e15;

std::string_view shown(const unit& of) { return of.spellings.substr(0, of.spellings.find(' ')); }

std::string_view take_while(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text = trim(text.substr(taken.size()));
  return taken;
}

/// Takes one number and its unit from the start of `text`.
std::optional<double> take_quantity(std::string_view& text, std::span<const unit> units) {
  const auto number = to_number<double>(take_while(text, "0123456789."));
  const std::string_view name = take_while(text, "abcdefghijklmnopqrstuvwxyz");
  for (const unit& candidate : units) {
    if (number && std::ranges::count(split(candidate.spellings, " "), name) > 0) {
      return *number * static_cast<double>(candidate.factor);
    }
  }
  return std::nullopt;
}

}  // namespace

result<uint64_t> parse_size(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  if (const auto bare = to_number<double>(lower); bare && *bare >= 0 && std::isfinite(*bare)) {
    if (*bare == 0) return 0;
    return fail(code::INVALID, "the size ", in_quotes(text), " needs a unit: ", lower, "M, ", lower,
                "G or ", lower, "B");
  }
  std::string_view rest = lower;
  const auto size = take_quantity(rest, size_units);
  if (!size || !rest.empty()) {
    return fail(code::INVALID, in_quotes(text), " is not a size such as 512M or 1.5G");
  }
  if (*size > largest_quantity) return fail(code::INVALID, in_quotes(text), " is too large");
  return static_cast<uint64_t>(std::ceil(*size));
}

result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  std::string lower = lower_case(trim(text));
  if (to_number<double>(lower)) lower += 's';
  std::string_view rest = lower;
  double total = 0;
  do {
    const auto part = take_quantity(rest, duration_units);
    if (!part) return fail(code::INVALID, in_quotes(text), " is not a duration such as 90s or 2h");
    total += *part;
  } while (!rest.empty());
  constexpr double a_century = 36'500 * 86'400'000.0;
  if (total > a_century) return fail(code::INVALID, in_quotes(text), " is too long");
  // Rounding must not turn a short limit into zero, which means none.
  return std::chrono::milliseconds(std::max<int64_t>(std::llround(total), total > 0 ? 1 : 0));
}

std::string format_size(uint64_t bytes) {
  for (const unit& candidate : size_units) {
    if (bytes < candidate.factor) continue;
    const auto tenths =
        std::llround(10 * static_cast<double>(bytes) / static_cast<double>(candidate.factor));
    const std::string fraction = tenths % 10 != 0 ? concat('.', tenths % 10) : "";
    return concat(tenths / 10, fraction, ' ', shown(candidate));
  }
  return "0 B";
}

std::string format_duration(std::chrono::milliseconds duration) {
  const auto total = static_cast<uint64_t>(std::max<int64_t>(duration.count(), 0));
  for (size_t index = 0; index + 1 < duration_units.size(); ++index) {
    const unit& major = duration_units[index];
    const unit& minor = duration_units[index + 1];
    if (total < major.factor) continue;
    const uint64_t rest = total % major.factor / minor.factor;
    return concat(total / major.factor, shown(major),
                  rest > 0 ? concat(' ', rest, shown(minor)) : "");
  }
  return concat(total, "ms");
}

int64_t unix_ms_now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

}  // namespace space
