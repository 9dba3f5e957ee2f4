// A tool's commands in the sandbox, which end when their call is cancelled.
#pragma once

#include <functional>

#include "runtime/mcp/long_output.hpp"
#include "runtime/mcp/tool.hpp"

namespace space::mcp {

/// Returns whether it wants more.
using output_sink = std::function<bool(const output_chunk&)>;

/// Passes output on until the reply has come, `sink` has had enough or `timer` is readable. Sends
/// `input` meanwhile, and then its end. Cancellation is an error.
result<> follow(const tool_call& call, command& running, const output_sink& sink,
                std::optional<std::string_view> input = {}, int timer = -1);

/// Returns no exit if `sink` had enough first. A command that is left so, or cancelled, is killed.
/// The node's notices come as errors.
result<std::optional<pb::Exit>> execute(const tool_call& call, const std::string& session,
                                        pb::Exec request, std::string_view input,
                                        const output_sink& sink);

struct script {
  std::string_view text;  // For sh, with `words` as $1 and so on.
  std::vector<std::string> words;
  size_t max_output_bytes = 0;
};

struct script_result {
  /// An error with its last words, unless it has succeeded or was cut.
  result<> check() const;

  std::string output;
  long_output errors;
  bool is_cut = false;  // It wrote more than it may, and was ended.
  pb::Exit exit;
};

/// Runs it with a script's timeout.
result<script_result> run_to_end(const tool_call& call, const std::string& session,
                                 pb::Exec request, std::string_view input, size_t max_output_bytes);

result<script_result> run_script(const tool_call& call, const std::string& session,
                                 const script& work);

/// Notes on what was denied, and on an end that the status alone does not explain.
void add_explanation(std::string& text, const pb::Exit& exit, uint64_t timeout_ms = 0);

constexpr size_t max_image_bytes = 5 << 20;

/// Its media type, or nothing if it is no image that models read.
std::string_view image_type_of(std::string_view data);

}  // namespace space::mcp
