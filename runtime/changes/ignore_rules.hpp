#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace space::changes {

/// The patterns of one file in the format of gitignore(5).
///
/// libgit2 has these too, but opens the files itself: it would follow a link, or wait on a FIFO.
class ignore_rules {
 public:
  ignore_rules() = default;
  explicit ignore_rules(std::string_view text);

  /// Whether the last pattern that matches ignores the path, or nothing if none matches. `parts`
  /// lead from the folder that the rules are for.
  std::optional<bool> ignores(std::span<const std::string> parts, bool is_folder) const;

 private:
  struct rule {
    std::vector<std::string> globs;  // One for each part of a path; empty for any number of parts.
    bool is_negated = false;
    bool needs_folder = false;
  };

  void add(std::string_view pattern);

  std::vector<rule> rules_;
};

}  // namespace space::changes
