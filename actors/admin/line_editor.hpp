// Reading lines from a terminal, with libedit.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "actors/admin/options.hpp"

struct editline;
struct history;

namespace space::admin {

/// With a shell's quotes and backslashes.
result<word_list> split_line(const std::string& line);

class line_editor {
 public:
  /// From the words before the one under the cursor, to all that could stand there.
  using completer = std::function<word_list(const word_list&)>;

  /// With an empty `history_file`, the history is not kept.
  line_editor(std::string history_file, completer complete);
  line_editor(const line_editor&) = delete;
  line_editor& operator=(const line_editor&) = delete;

  /// Nothing at the end of input.
  std::optional<std::string> read();

 private:
  static unsigned char on_tab(editline* editor, int key);

  std::string history_file_;
  completer complete_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace space::admin
