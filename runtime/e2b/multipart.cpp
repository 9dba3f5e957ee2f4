#include "runtime/e2b/multipart.hpp"

#include <cstring>

#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

constexpr std::string_view line_end = "\r\n";
constexpr size_t max_part_line_bytes = 16 << 10;

failure malformed_form(std::string_view why) {
  return fail(code::INVALID, "the multipart form ", why);
}

/// The text up to the closing quote, which is taken off `rest`. Clients escape as browsers do, or
/// with a backslash.
std::string take_quoted(std::string_view& rest) {
  constexpr std::array<std::pair<std::string_view, char>, 5> escapes{
      {{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\\", '\\'}, {"\\\"", '"'}}};
  std::string text;
  while (!rest.empty() && rest[0] != '"') {
    const auto* escape = std::ranges::find_if(
        escapes, [&](const auto& each) { return rest.starts_with(each.first); });
    text += escape == escapes.end() ? rest[0] : escape->second;
    rest.remove_prefix(escape == escapes.end() ? 1 : escape->first.size());
  }
  return text;
}

/// Of a header's value such as `form-data; name="file"`.
text_table parameters_of(std::string_view rest) {
  text_table found;
  for (size_t start = 0; (start = rest.find(';')) != std::string_view::npos;) {
    rest.remove_prefix(start + 1);
    const size_t equals = rest.find('=');
    if (equals == std::string_view::npos) break;
    std::string& value = found[lower_case(trim(rest.substr(0, equals)))];
    rest.remove_prefix(equals + 1);
    if (rest.starts_with('"')) {
      rest.remove_prefix(1);
      value = take_quoted(rest);
    } else {
      value = trim(rest.substr(0, rest.find(';')));
    }
  }
  return found;
}

}  // namespace

result<multipart> multipart::open(body_reader& body, std::string_view content_type) {
  constexpr size_t max_boundary_bytes = 70;
  const std::string boundary = parameters_of(content_type)["boundary"];
  if (boundary.empty() || boundary.size() > max_boundary_bytes)
    return malformed_form("needs a boundary of 1 to 70 characters");
  return multipart(body, concat(line_end, "--", boundary));
}

result<std::string_view> multipart::read() {
  const std::string_view ahead = SPACE_TRY(body_.peek(delimiter_.size()));
  if (ahead.size() < delimiter_.size()) return malformed_form("is cut short");
  const auto* found = static_cast<const char*>(
      ::memmem(ahead.data(), ahead.size(), delimiter_.data(), delimiter_.size()));
  const size_t size = found != nullptr ? static_cast<size_t>(found - ahead.data())
                                       : ahead.size() - delimiter_.size() + 1;
  body_.take(size);
  return ahead.substr(0, size);
}

result<std::string_view> multipart::read_line() {
  for (size_t wanted = line_end.size(); wanted <= max_part_line_bytes;) {
    const std::string_view ahead = SPACE_TRY(body_.peek(wanted));
    if (const size_t size = ahead.find(line_end); size != std::string_view::npos) {
      body_.take(size + line_end.size());
      return ahead.substr(0, size);
    }
    if (ahead.size() < wanted) return malformed_form("is cut short");
    wanted = ahead.size() + 1;
  }
  return malformed_form("has a header that is too long");
}

result<std::optional<multipart::part>> multipart::next_part() {
  const std::string_view first = std::string_view(delimiter_).substr(line_end.size());
  if (std::exchange(is_at_start_, false) &&
      SPACE_TRY(body_.peek(first.size())).starts_with(first)) {
    body_.take(first.size());
  } else {
    while (!SPACE_TRY(read()).empty()) {
    }
    body_.take(delimiter_.size());
  }
  if (SPACE_TRY(body_.peek(2)).starts_with("--")) {
    while (const size_t size = SPACE_TRY(body_.peek(1)).size()) body_.take(size);
    return std::nullopt;
  }
  SPACE_TRY(read_line());
  text_table named;
  for (std::string_view line; !(line = SPACE_TRY(read_line())).empty();) {
    if (lower_case(line).starts_with("content-disposition:")) named = parameters_of(line);
  }
  return part{named["name"], named["filename"]};
}

}  // namespace space::e2b
