#include "runtime/egress/byte_range.hpp"

#include "messages/result.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr uint64_t farthest = INT64_MAX / 2;

std::optional<uint64_t> position_in(std::string_view text) {
  const auto number = to_number(text);
  return number ? std::optional(std::min(*number, farthest)) : std::nullopt;
}

}  // namespace

std::optional<byte_range> byte_range::parse(std::string_view value) {
  constexpr std::string_view unit = "bytes=";
  const size_t dash = value.find('-');
  if (lower_case(value.substr(0, unit.size())) != unit || dash == std::string_view::npos)
    return std::nullopt;
  const std::string_view first = trim(value.substr(unit.size(), dash - unit.size()));
  const std::string_view last = trim(value.substr(dash + 1));
  byte_range range;
  range.first_ = position_in(first);
  range.last_ = position_in(last);
  const bool is_valid =
      first.empty() != range.first_.has_value() && last.empty() != range.last_.has_value() &&
      (range.first_ ? *range.first_ <= range.last_.value_or(farthest) : range.last_.has_value());
  return is_valid ? std::optional(range) : std::nullopt;
}

std::string byte_range::widened(uint64_t margin) const {
  return concat("bytes=", first_ ? concat(*first_ - std::min(*first_, margin)) : "", '-',
                last_ ? concat(*last_ + margin) : "");
}

std::optional<byte_range::answer> byte_range::within(std::string_view content_range) const {
  const auto words = split(content_range, " -/");
  if (words.size() != 4) return std::nullopt;
  const auto start = position_in(words[1]);
  const auto last = position_in(words[2]);
  if (!start || !last || *start > *last) return std::nullopt;
  const uint64_t end = *last + 1;
  const uint64_t from = std::max(*start, first_ ? *first_ : end - std::min(end, last_.value_or(0)));
  const uint64_t until = first_ && last_ ? std::min(end, *last_ + 1) : end;
  if (from >= until) return answer{{0, 0}, concat("bytes */", words[3])};
  return answer{{from - *start, until - from},
                concat("bytes ", from, '-', until - 1, '/', words[3])};
}

}  // namespace space::egress
