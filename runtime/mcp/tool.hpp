// What a tool is, apart from the protocol that offers it.
#pragma once

#include <map>
#include <span>
#include <variant>

#include "runtime/client/client.hpp"

namespace space::mcp {

class workspace;

enum class value_kind { text, number, flag };

struct parameter {
  std::string_view name;
  value_kind kind;
  std::string_view description;
  bool is_required = false;
  int64_t least = 0;  // Of a number.
  int64_t most = 0;
};

/// They have been checked against the tool's parameters.
struct arguments {
  using value = std::variant<std::string, int64_t, bool>;

  std::string_view text(std::string_view name) const {
    const auto found = values.find(name);
    return found == values.end() ? std::string_view() : std::get<std::string>(found->second);
  }

  int64_t number(std::string_view name, int64_t if_absent) const {
    const auto found = values.find(name);
    return found == values.end() ? if_absent : std::get<int64_t>(found->second);
  }

  bool flag(std::string_view name) const {
    const auto found = values.find(name);
    return found != values.end() && std::get<bool>(found->second);
  }

  std::map<std::string_view, value> values;  // By the parameters' own names.
};

struct tool_call {
  client& node;
  workspace& owned;
  const arguments& given;
  int cancellation;  // Readable once nobody waits for the answer.

  /// The id of the session that the argument `session` names, or else of the main one.
  result<std::string> session() const;

  /// Fails once the call is cancelled. For before a step that cannot be taken back.
  result<> check_wanted() const;
};

struct answer {
  std::string text;
  bool is_error = false;
  std::string image;
  std::string_view image_type;
};

struct tool {
  std::string_view name;
  /// Blocks. Several run at once, each on a thread with a client of its own.
  result<answer> (*carry_out)(const tool_call&);
  bool is_read_only;
  std::span<const parameter> parameters;
  std::string_view description;
};

std::span<const tool> all_tools();

result<answer> run_tool(const tool_call& call);
result<answer> read_output_tool(const tool_call& call);
result<answer> process_output_tool(const tool_call& call);
result<answer> kill_process_tool(const tool_call& call);

result<answer> read_file_tool(const tool_call& call);
result<answer> write_file_tool(const tool_call& call);
result<answer> edit_file_tool(const tool_call& call);

result<answer> snapshot_tool(const tool_call& call);
result<answer> rollback_tool(const tool_call& call);
result<answer> branch_tool(const tool_call& call);
result<answer> remove_branch_tool(const tool_call& call);
result<answer> diff_tool(const tool_call& call);

result<answer> page_text_tool(const tool_call& call);
result<answer> page_screenshot_tool(const tool_call& call);

}  // namespace space::mcp
