#include "runtime/cli/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>

#include "runtime/cli/console.hpp"
#include "runtime/cli/table.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr std::string_view end_of_options = "--";

CLI::Option* add_valued(CLI::App& app, const char* names, const char* value_name, const char* help,
                        const std::function<void(const std::string&)>& store) {
  CLI::callback_t store_each = [names, store](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (value == end_of_options) {
        throw CLI::ValidationError(concat(split(names, ",").back(), " needs a value"));
      }
      store(value);
    }
    return true;
  };
  return app.add_option(names, store_each, help)->type_name(value_name);
}

/// Declaring an option to CLI11 costs more than parsing it, and most are not on the line.
bool may_be_used(const invocation& call, std::string_view names) {
  const std::string_view long_name = names.substr(names.rfind(',') + 1);
  for (const std::string_view word : call.words) {
    if (word == end_of_options) break;
    const bool has_letters = word.starts_with('-') && !word.starts_with(end_of_options);
    if (has_letters || word.starts_with("--help") || word.starts_with(long_name)) return true;
  }
  return false;
}

std::string describe_options(const CLI::App& app) {
  table arguments;
  table options;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) {
      arguments.push_back({"  " + option->get_name(), option->get_description()});
      continue;
    }
    const auto& letters = option->get_snames();
    const std::string letter = letters.empty() ? "    " : concat('-', letters.front(), ", ");
    const std::string value = option->get_expected_min() > 0 ? " " + option->get_type_name() : "";
    options.push_back({concat("  ", letter, option->get_name(), value), option->get_description()});
  }
  return concat(arguments.empty() ? "" : "\nArguments:\n", render(arguments), "\nOptions:\n",
                render(options));
}

}  // namespace

command_line::command_line(const invocation& call, std::string_view usage,
                           std::string_view examples)
    : call_(call), usage_(usage), examples_(examples), app_(std::make_unique<CLI::App>()) {
  app_->allow_extras();
  app_->get_help_ptr()->description("Show this help");
}

command_line::~command_line() = default;

void command_line::flag(const char* names, bool& target, const char* help) {
  if (!may_be_used(call_, names)) return;
  app_->add_flag_callback(names, [&target] { target = true; }, help);
}

void command_line::option(const char* names, const char* value_name,
                          std::optional<std::string>& target, const char* help) {
  if (!may_be_used(call_, names)) return;
  add_valued(*app_, names, value_name, help, [&target](const std::string& value) {
    target = value;
  })->take_all();
}

void command_line::option(const char* names, const char* value_name,
                          std::vector<std::string>& target, const char* help) {
  if (!may_be_used(call_, names)) return;
  add_valued(*app_, names, value_name, help, [&target](const std::string& value) {
    target.push_back(value);
  })->take_all();
}

void command_line::argument(const char* name, std::string& target, const char* help) {
  add_valued(*app_, name, name, help, [&target](const std::string& value) {
    target = value;
  })->required();
}

void command_line::optional_argument(const char* name, std::optional<std::string>& target,
                                     const char* help) {
  add_valued(*app_, name, name, help, [&target](const std::string& value) { target = value; });
}

void command_line::more_arguments(std::vector<std::string>& target) { leftovers_ = &target; }

void command_line::program(std::vector<std::string>& target) {
  leftovers_ = &target;
  app_->prefix_command();
}

result<> command_line::parse() {
  try {
    app_->parse(std::vector<std::string>(call_.words.rbegin(), call_.words.rend()));
  } catch (const CLI::CallForHelp&) {
    std::string help = concat(call_.summary, ".\n\nUsage: ", call_.name, ' ', usage_, '\n',
                              describe_options(*app_), "\nExamples:\n");
    for (const std::string_view line : split(examples_, "\n")) help += concat("  ", line, '\n');
    std::_Exit(print(help).value_or(own_error_status));
  } catch (const CLI::ArgumentMismatch& problem) {
    const std::string_view last_word = call_.words.back();
    const bool lacks_value = std::string_view(problem.what()).ends_with(" missing");
    return misuse(lacks_value ? concat(last_word, " needs a value") : problem.what());
  } catch (const CLI::ParseError& problem) {
    SPACE_TRY(take_leftovers());  // An unknown option is the likelier cause.
    return misuse(problem.what());
  }
  SPACE_TRY(take_leftovers());
  if (app_->get_prefix_command() && leftovers_->empty()) return misuse("no command to run");
  return {};
}

result<> command_line::take_leftovers() {
  bool options_ended = false;
  for (std::string& word : app_->remaining()) {
    if (!options_ended && word == end_of_options) {
      options_ended = true;
      continue;
    }
    if (!options_ended && word.size() > 1 && word.starts_with('-')) {
      return misuse("unknown option " + in_quotes(word));
    }
    if (leftovers_ == nullptr) return misuse("unexpected argument " + in_quotes(word));
    leftovers_->push_back(std::move(word));
    options_ended = options_ended || app_->get_prefix_command();
  }
  return {};
}

failure command_line::misuse(std::string_view problem) const {
  return fail(code::INVALID, problem, "; see '", call_.name, " --help'");
}

}  // namespace space::cli
