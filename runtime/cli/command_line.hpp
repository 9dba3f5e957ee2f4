// A subcommand's syntax. Only command_line.cpp sees CLI11, which is slow to compile.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "messages/result.hpp"

// NOLINTBEGIN(readability-identifier-naming): CLI11's names
namespace CLI {
class App;
}
// NOLINTEND(readability-identifier-naming)

namespace space::cli {

struct invocation {
  std::string name;  // "space template import"
  std::string_view summary;
  std::span<const char* const> words;  // What follows the name.
};

/// Declare, then `parse`, which fills the targets with the words as they were typed.
class command_line {
 public:
  /// `usage` follows the name in the help; `examples` has one a line.
  command_line(const invocation& call, std::string_view usage, std::string_view examples);
  command_line(const command_line&) = delete;
  command_line& operator=(const command_line&) = delete;
  ~command_line();

  /// `names` is like "-w,--workdir".
  void flag(const char* names, bool& target, const char* help);

  /// If it is given twice, the last one wins.
  void option(const char* names, const char* value_name, std::optional<std::string>& target,
              const char* help);
  void option(const char* names, const char* value_name, std::vector<std::string>& target,
              const char* help);

  void argument(const char* name, std::string& target, const char* help);
  void optional_argument(const char* name, std::optional<std::string>& target, const char* help);

  /// Any number of further arguments, among which options may stand.
  void more_arguments(std::vector<std::string>& target);

  /// A program and its arguments, untouched: what follows `--`, or starts at the first word that
  /// is neither an option nor a declared argument.
  void program(std::vector<std::string>& target);

  /// For --help, prints the help and exits.
  result<> parse();

  /// A usage error, which points to the help.
  failure misuse(std::string_view problem) const;

 private:
  result<> take_leftovers();

  const invocation& call_;
  std::string_view usage_;
  std::string_view examples_;
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string>* leftovers_ = nullptr;
};

}  // namespace space::cli
