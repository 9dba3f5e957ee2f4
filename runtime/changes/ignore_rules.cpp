#include "runtime/changes/ignore_rules.hpp"

#include <fnmatch.h>

#include <ranges>

#include "runtime/os/text.hpp"

namespace space::changes {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Trailing spaces count only after a backslash.
std::string_view pattern_in(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  size_t end = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == ' ') continue;
    if (line[at] == '\\') ++at;
    end = at + 1;
  }
  return line.substr(0, end);
}

bool is_double_star(std::string_view glob) {
  return glob.size() >= 2 && glob.find_first_not_of('*') == std::string_view::npos;
}

/// Only the latest "**" is ever tried again, which keeps a hostile pattern from taking for ever.
bool matches(const std::vector<std::string>& globs, std::span<const std::string> parts) {
  size_t glob = 0;
  size_t part = 0;
  size_t glob_after_stars = 0;  // Zero until there have been any.
  size_t part_after_stars = 0;
  while (part < parts.size()) {
    if (glob < globs.size() && globs[glob].empty()) {
      glob_after_stars = ++glob;
      part_after_stars = part;
    } else if (glob < globs.size() && ::fnmatch(globs[glob].c_str(), parts[part].c_str(), 0) == 0) {
      ++glob;
      ++part;
    } else if (glob_after_stars != 0) {
      glob = glob_after_stars;
      part = ++part_after_stars;
    } else {
      return false;
    }
  }
  // A "**" that is left over is the pattern's last, and that one needs a part.
  return glob == globs.size();
}

}  // namespace

ignore_rules::ignore_rules(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with('#')) add(pattern_in(line));
  }
}

void ignore_rules::add(std::string_view pattern) {
  rule added{.is_negated = pattern.starts_with('!'), .needs_folder = pattern.ends_with('/')};
  if (added.is_negated) pattern.remove_prefix(1);
  if (added.needs_folder) pattern.remove_suffix(1);
  if (pattern.empty()) return;
  const bool is_anchored = pattern.find('/') != std::string_view::npos;
  if (!is_anchored) added.globs.emplace_back();
  for (const std::string_view glob : split(pattern, "/")) {
    added.globs.emplace_back(is_double_star(glob) ? "" : glob);
  }
  rules_.push_back(std::move(added));
}

std::optional<bool> ignore_rules::ignores(std::span<const std::string> parts,
                                          bool is_folder) const {
  for (const rule& candidate : std::views::reverse(rules_)) {
    if (candidate.needs_folder && !is_folder) continue;
    if (matches(candidate.globs, parts)) return !candidate.is_negated;
  }
  return std::nullopt;
}

}  // namespace space::changes
