#include "runtime/cli/rule_words.hpp"

#include <algorithm>
#include <array>

#include "runtime/cli/values.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr std::string_view between_methods = ", \t\r\n";

/// Any other is known by its capitals, since a host's name can be one word too.
bool is_method(std::string_view word) {
  constexpr std::array<std::string_view, 7> common{"get",   "head",   "post",   "put",
                                                   "patch", "delete", "options"};
  if (lower_case(word) == "localhost") return false;
  return std::ranges::count(common, lower_case(word)) > 0 ||
         std::ranges::all_of(word, [](char letter) { return letter >= 'A' && letter <= 'Z'; });
}

bool is_only_methods(std::string_view word) {
  const auto parts = split(word, between_methods);
  return !parts.empty() && std::ranges::all_of(parts, is_method);
}

void add_methods(std::string& methods, std::string_view word) {
  for (const std::string_view method : split(word, between_methods)) {
    methods += concat(methods.empty() ? "" : ",", method);
  }
}

std::string with_methods(const std::string& methods, std::string_view rest) {
  return concat(methods, methods.empty() ? "" : " ", rest);
}

}  // namespace

result<> check_whole_rule(std::string_view word) {
  if (!is_only_methods(word)) return {};
  return fail(code::INVALID, in_quotes(trim(word)),
              " looks like a method with no host: quote the "
              "whole rule, as in 'GET example.com/v1/*', or write a host in lower case");
}

result<std::vector<std::string>> rules_from(const std::vector<std::string>& words) {
  std::vector<std::string> rules;
  std::string methods;
  for (const std::string& word : words) {
    if (is_only_methods(word)) {
      add_methods(methods, word);
    } else {
      rules.push_back(with_methods(std::exchange(methods, ""), trim(word)));
    }
  }
  SPACE_TRY(check_whole_rule(methods));
  return rules;
}

result<std::vector<std::string>> compose_rules(const std::vector<std::string>& hosts,
                                               const std::vector<std::string>& methods,
                                               const std::vector<std::string>& paths) {
  if (hosts.empty() && !(methods.empty() && paths.empty())) {
    return fail(code::INVALID, "--method and --path need a --host");
  }
  std::string verbs;
  for (const std::string& word : methods)
    add_methods(verbs, SPACE_TRY(parse_name(word, "--method")));
  std::vector<std::string> rules;
  for (const std::string& word : hosts) {
    std::string host = SPACE_TRY(parse_name(word, "--host"));
    SPACE_TRY(for_option("--host", check_whole_rule(host)));
    if (!verbs.empty() && host.find(' ') != host.npos) {
      return fail(code::INVALID, "--host ", in_quotes(host), " has methods, and so has --method");
    }
    if (paths.empty()) {
      rules.push_back(with_methods(verbs, host));
      continue;
    }
    if (host.ends_with('/')) host.pop_back();
    const size_t scheme_end = host.find("://");
    if (host.find('/', scheme_end == host.npos ? 0 : scheme_end + 3) != host.npos) {
      return fail(code::INVALID, "--host ", in_quotes(host), " has a path, and so has --path");
    }
    for (const std::string& typed : paths) {
      const std::string path = SPACE_TRY(parse_name(typed, "--path"));
      if (path == "/" && verbs.empty())
        return fail(code::INVALID,
                    "--path / is ambiguous: give '/*' for every path, or add --method for the "
                    "front page alone");
      rules.push_back(with_methods(verbs, concat(host, path.starts_with('/') ? "" : "/", path)));
    }
  }
  return rules;
}

}  // namespace space::cli
