// The encodings in which HTTP carries text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace space::egress {

std::string to_base64(std::string_view raw);
std::optional<std::string> from_base64(std::string_view text);

/// All but letters, digits and `kept` become %XX.
std::string percent_encoded(std::string_view raw, std::string_view kept = "-._~");

/// What is no escape stays as it is.
std::string percent_decoded(std::string_view text);

}  // namespace space::egress
