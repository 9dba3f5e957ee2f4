#include "runtime/mcp/page_text.hpp"

#include <algorithm>
#include <array>

#include "messages/result.hpp"

namespace space::mcp {
namespace {

constexpr std::string_view unseen_elements =
    " iframe noembed noframes noscript script style svg template ";
constexpr std::string_view block_elements =
    " address article aside blockquote br caption dd details div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol option p pre section summary table "
    "title tr ul ";

bool is_among(std::string_view names, std::string_view name) {
  return names.find(concat(' ', name, ' ')) != names.npos;
}

std::string without_entities(std::string_view text) {
  constexpr auto entities = std::to_array<std::pair<std::string_view, char>>(
      {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&nbsp;", ' '}});
  std::string plain;
  while (!text.empty()) {
    const auto starts_here = [&](const auto& entity) { return text.starts_with(entity.first); };
    const auto found =
        text[0] == '&' ? std::ranges::find_if(entities, starts_here) : entities.end();
    plain += found == entities.end() ? text[0] : found->second;
    text.remove_prefix(found == entities.end() ? 1 : found->first.size());
  }
  return plain;
}

std::string attribute_of(std::string_view tag, std::string_view name) {
  const std::string opening = concat(' ', name, "=\"");
  const size_t start = tag.find(opening);
  if (start == tag.npos) return "";
  tag.remove_prefix(start + opening.size());
  return without_entities(tag.substr(0, tag.find('"')));
}

/// Takes what comes before `end` off `html`, and `end` too.
std::string_view take_until(std::string_view& html, std::string_view end) {
  const std::string_view taken = html.substr(0, html.find(end));
  html.remove_prefix(std::min(html.size(), taken.size() + end.size()));
  return taken;
}

/// The same for the rest of a tag, whose attributes may hold '>'.
std::string_view take_tag(std::string_view& html) {
  size_t size = 0;
  for (bool is_quoted = false; size < html.size() && (is_quoted || html[size] != '>'); ++size) {
    if (html[size] == '"') is_quoted = !is_quoted;
  }
  const std::string_view tag = html.substr(0, size);
  html.remove_prefix(std::min(html.size(), size + 1));
  return tag;
}

class page_writer {
 public:
  void add_words(std::string_view words) {
    for (const char each : words) {
      const bool is_space =
          !is_preformatted_ && std::isspace(static_cast<unsigned char>(each)) != 0;
      if (!is_space) {
        text_.append(std::exchange(marker_, "")).push_back(each);
      } else if (!is_at_line_start() && !text_.ends_with(' ')) {
        text_ += ' ';
      }
    }
  }

  void open(std::string_view name, std::string_view tag) {
    if (is_among(block_elements, name)) end_line();
    if (name.size() == 2 && name[0] == 'h' && name[1] >= '1' && name[1] <= '6') {
      marker_ = std::string(name[1] - '0', '#') + ' ';
    }
    if (name == "li") marker_ = "- ";
    if (name == "pre") is_preformatted_ = true;
    if (name == "a") link_ = attribute_of(tag, "href");
    if (name == "img") add_words(attribute_of(tag, "alt"));
    if ((name == "td" || name == "th") && !is_at_line_start()) add_words(" | ");
  }

  void close(std::string_view name) {
    if (name == "pre") is_preformatted_ = false;
    if (name == "a" && !link_.empty() && !link_.starts_with('#') && !is_at_line_start()) {
      add_words(concat(" (", std::exchange(link_, ""), ')'));
    }
    if (!is_among(block_elements, name)) return;
    end_line();
    marker_.clear();
  }

  std::string finish() {
    end_line();
    return std::move(text_);
  }

 private:
  bool is_at_line_start() const { return text_.empty() || text_.ends_with('\n'); }

  void end_line() {
    if (text_.ends_with(' ')) text_.pop_back();
    if (!is_at_line_start()) text_ += '\n';
  }

  std::string text_;
  std::string marker_;  // Goes before the next word, so that what is empty leaves no trace.
  std::string link_;
  bool is_preformatted_ = false;
};

}  // namespace

std::string text_of_page(std::string_view html) {
  page_writer page;
  while (!html.empty()) {
    page.add_words(without_entities(take_until(html, "<")));
    if (html.starts_with("!--")) {
      take_until(html, "-->");
      continue;
    }
    const std::string_view tag = take_tag(html);
    const std::string_view name = tag.substr(0, tag.find(' '));
    if (name.starts_with('/')) {
      page.close(name.substr(1));
    } else if (is_among(unseen_elements, name)) {
      take_until(html, concat("</", name, '>'));
    } else {
      page.open(name, tag);
    }
  }
  return page.finish();
}

}  // namespace space::mcp
