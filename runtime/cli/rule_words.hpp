// Makes rules of a command line's words. What a rule means, and whether it is one, is for the node.
#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::cli {

/// Refuses methods with nothing after them: the rest of an unquoted rule has gone elsewhere.
result<> check_whole_rule(std::string_view word);

/// Joins methods to the word that follows them, as quotes would have.
result<std::vector<std::string>> rules_from(const std::vector<std::string>& words);

/// A rule for each host and path, with all the methods.
result<std::vector<std::string>> compose_rules(const std::vector<std::string>& hosts,
                                               const std::vector<std::string>& methods,
                                               const std::vector<std::string>& paths);

}  // namespace space::cli
