#pragma once

#include <string>
#include <string_view>

namespace space::mcp {

/// The words of a document, with its headings, lists, cells and links marked. It is for HTML as a
/// browser writes it out: names in lower case, attributes in double quotes, and few entities.
std::string text_of_page(std::string_view html);

}  // namespace space::mcp
