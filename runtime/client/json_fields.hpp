// Reads JSON of any shape without exceptions: what is missing or of another type is empty.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace space {

using json = nlohmann::json;

/// `is_discarded` if the text is not JSON.
inline json parse_json(std::string_view text) {
  return json::parse(text, nullptr, /*allow_exceptions=*/false);
}

inline const json& field(const json& object, const char* name) {
  static const json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

inline std::string text_of(const json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

inline const json::array_t& list_of(const json& value) {
  static const json::array_t none;
  return value.is_array() ? value.get_ref<const json::array_t&>() : none;
}

}  // namespace space
