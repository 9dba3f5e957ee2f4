// What holds for every command.
#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::admin {

using word_list = std::vector<std::string>;

struct options {
  /// $SPACE_ADMIN_IDENTITY and $SPACE_ADMIN_CONNECT.
  static options from_environment();

  std::string identity;   // A folder. Empty asks the node at $SPACE_ADDR for one.
  std::string addresses;  // HOST:PORT, with commas between.
  bool as_json = false;
};

/// Takes --identity, --connect and --json out of `words`, wherever they stand.
result<options> take_options(word_list& words, options given);

}  // namespace space::admin
