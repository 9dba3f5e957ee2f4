#include "runtime/e2b/fields.hpp"

#include <cmath>
#include <ctime>

#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::e2b {
namespace {

constexpr size_t max_message_bytes = 8 * mebibyte;
constexpr size_t max_json_values = 50'000;

/// A value takes dozens of times the memory of its shortest spelling.
size_t count_values(std::string_view text) {
  size_t count = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (text[at] == ',' || text[at] == '[' || text[at] == '{')) {
      ++count;
    }
  }
  return count;
}

failure must_be(const char* name, std::string_view what) {
  return fail(code::INVALID, name, " must be ", what);
}

bool holds_only_text(const json& container) {
  return std::all_of(container.begin(), container.end(),
                     [](const json& each) { return each.is_string(); });
}

}  // namespace

std::string as_text(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

result<> check_message_size(uint64_t bytes) {
  if (bytes <= max_message_bytes) return {};
  return failure(error{code::LIMIT,
                       concat("the request is larger than ", format_size(max_message_bytes)),
                       EMSGSIZE});
}

std::string format_time(int64_t unix_ms) {
  constexpr int64_t end_of_9999 = 253'402'300'799'999;
  unix_ms = std::clamp<int64_t>(unix_ms, 0, end_of_9999);
  const time_t seconds = unix_ms / 1000;
  tm parts{};
  std::array<char, 32> text{};
  std::ignore = std::strftime(text.data(), text.size(), "%FT%T.", ::gmtime_r(&seconds, &parts));
  return concat(text.data(), concat(1000 + unix_ms % 1000).substr(1), 'Z');
}

result<int64_t> parse_time(const std::string& text) {
  tm parts{};
  const char* rest = ::strptime(text.c_str(), "%FT%T", &parts);
  std::string fraction;
  if (rest != nullptr && *rest == '.') {
    for (++rest; *rest >= '0' && *rest <= '9'; ++rest) fraction += *rest;
  }
  if (rest != nullptr) rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0')
    return fail(code::INVALID, in_quotes(text), " is not a time such as 2025-01-31T12:00:00Z");
  fraction.resize(3, '0');
  const int64_t offset = parts.tm_gmtoff;
  return (::timegm(&parts) - offset) * 1000 + to_number<int64_t>(fraction).value_or(0);
}

result<fields> fields::parse(std::string_view text) {
  if (count_values(text) > max_json_values)
    return fail(code::INVALID, "the request has more than ", max_json_values, " values");
  auto value = std::make_shared<json>(json::parse(text.empty() ? "{}" : text, nullptr, false));
  if (!value->is_object()) return fail(code::INVALID, "the request is not a JSON object");
  return fields(std::move(value));
}

const json& fields::member(const char* name) const {
  static const json absent;
  const auto found = value_->find(name);
  return found == value_->end() ? absent : *found;
}

result<std::string> fields::text(const char* name) const {
  if (!has(name)) return "";
  if (!has_text(name)) return must_be(name, "a string");
  return member(name).get<std::string>();
}

result<bool> fields::flag(const char* name, bool usual) const {
  if (!has(name)) return usual;
  if (!member(name).is_boolean()) return must_be(name, "true or false");
  return member(name).get<bool>();
}

result<uint64_t> fields::number(const char* name, uint64_t most, uint64_t usual) const {
  if (!has(name)) return usual;
  const double given = member(name).is_number() ? member(name).get<double>() : -1;
  if (given < 0 || given > static_cast<double>(most))
    return must_be(name, concat("a number from 0 to ", most));
  return static_cast<uint64_t>(std::ceil(given));
}

result<std::vector<std::string>> fields::texts(const char* name) const {
  if (!has(name)) return {};
  if (!member(name).is_array() || !holds_only_text(member(name)))
    return must_be(name, "a list of strings");
  return member(name).get<std::vector<std::string>>();
}

result<text_table> fields::table(const char* name) const {
  if (!has(name)) return {};
  if (!member(name).is_object() || !holds_only_text(member(name)))
    return must_be(name, "an object of strings");
  return member(name).get<text_table>();
}

result<fields> fields::object(const char* name) const {
  if (has(name) && !member(name).is_object()) return must_be(name, "an object");
  return fields({value_, &member(name)});
}

result<pb::Defaults> fields::variables(const char* name) const {
  pb::Defaults defaults;
  for (const auto& [variable, value] : SPACE_TRY(table(name))) {
    if (variable.empty() || variable.find('=') != std::string::npos)
      return fail(code::INVALID, in_quotes(variable), " cannot be the name of a variable");
    defaults.add_env(concat(variable, '=', value));
  }
  return defaults;
}

result<> fields::refuse(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (has_content(name)) return fail(code::UNSUPPORTED, "SPACE does not support ", name);
  }
  return {};
}

}  // namespace space::e2b
