#pragma once

#include "runtime/cli/command_line.hpp"
#include "runtime/cli/console.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/json.hpp"

namespace space::cli {

/// --json, and the choice that it makes between a table and one JSON object a line.
class listing {
 public:
  explicit listing(command_line& line) {
    line.flag("--json", as_json_, "Print one JSON object a line");
  }

  bool as_json() const { return as_json_; }

  template <class Item>
  exit_status print_one(const Item& item, table (*to_table)(const Item&)) const {
    return print(as_json_ ? json_line(item) : render(to_table(item)));
  }

  template <class Item>
  exit_status print_all(const list_of<Item>& items, table (*to_table)(const list_of<Item>&)) const {
    if (!as_json_) return print(render(to_table(items)));
    std::string lines;
    for (const Item& item : items) lines += json_line(item);
    return print(lines);
  }

 private:
  bool as_json_ = false;
};

}  // namespace space::cli
