#include "runtime/mcp/execution.hpp"

#include <array>

#include "runtime/cli/foreground.hpp"
#include "runtime/os/text.hpp"

namespace space::mcp {
namespace {

constexpr uint64_t script_timeout_ms = 90'000;
constexpr size_t max_last_words_bytes = 2048;

result<> kill_unfinished(client& node, const std::string& session, command& running) {
  while (!running.started() && !running.reply()) SPACE_TRY(running.wait());
  if (running.reply()) return {};
  pb::Kill request;
  request.set_process(running.started()->process());
  return node.kill(session, request);
}

}  // namespace

result<> follow(const tool_call& call, command& running, const output_sink& sink,
                std::optional<std::string_view> input, int timer) {
  std::array others{pollfd{call.cancellation, POLLIN, 0}, pollfd{timer, POLLIN, 0}};
  for (;;) {
    while (const std::optional<output_chunk> chunk = running.take_output()) {
      if (!sink(*chunk)) return {};
    }
    if (running.reply() || others[1].revents != 0) return {};
    if (others[0].revents != 0) return fail(code::INTERRUPTED, "cancelled");
    if (input) running.offer_input(*input);
    if (input && input->empty()) running.end_input();
    SPACE_TRY(running.wait(others));
  }
}

result<std::optional<pb::Exit>> execute(const tool_call& call, const std::string& session,
                                        pb::Exec request, std::string_view input,
                                        const output_sink& sink) {
  request.set_no_input(input.empty());
  command running = SPACE_TRY(call.node.exec(session, std::move(request)));
  running.on_notice([&](const std::string& notice) {
    sink({channel::errors, bytes::copy_of(concat('[', notice, "]\n"))});
  });
  const result<> followed = follow(call, running, sink, input);
  if (followed && running.reply()) return running.reply()->exit();
  if (followed || !call.check_wanted()) {
    // It may have ended by itself meanwhile.
    std::ignore = kill_unfinished(call.node, session, running);
  }
  SPACE_TRY(followed);
  return std::nullopt;
}

result<> script_result::check() const {
  if (is_cut || exit.status() == 0) return {};
  std::string_view last_words = trim(errors.end);
  last_words.remove_prefix(last_words.size() - std::min(last_words.size(), max_last_words_bytes));
  std::string message(last_words);
  add_explanation(message, exit, script_timeout_ms);
  return fail(code::INVALID, message.empty() ? concat("exit status ", exit.status()) : message);
}

result<script_result> run_script(const tool_call& call, const std::string& session,
                                 const script& work) {
  pb::Exec request;
  for (const char* word : {"/bin/sh", "-c"}) request.add_argv(word);
  request.add_argv(std::string(work.text));
  request.add_argv("sh");
  request.mutable_argv()->Add(work.words.begin(), work.words.end());
  return run_to_end(call, session, std::move(request), "", work.max_output_bytes);
}

result<script_result> run_to_end(const tool_call& call, const std::string& session,
                                 pb::Exec request, std::string_view input,
                                 size_t max_output_bytes) {
  request.set_timeout_ms(script_timeout_ms);
  script_result ran;
  const auto sort = [&](const output_chunk& chunk) {
    if (chunk.channel == channel::errors) {
      ran.errors.add(chunk.data.view());
    } else {
      ran.output += chunk.data.view();
      ran.is_cut = ran.output.size() > max_output_bytes;
    }
    return !ran.is_cut;
  };
  ran.exit =
      SPACE_TRY(execute(call, session, std::move(request), input, sort)).value_or(pb::Exit());
  return ran;
}

void add_explanation(std::string& text, const pb::Exit& exit, uint64_t timeout_ms) {
  for (const std::string& line : cli::explain_denials(exit, "")) add_note(text, line);
  if (exit.denials_size() > 0) {
    add_note(text, "only the user can allow more, with the options of 'space mcp'");
  }
  for (const std::string& line : cli::explain(exit, timeout_ms)) add_note(text, line);
}

std::string_view image_type_of(std::string_view data) {
  if (data.starts_with("\x89PNG\r\n")) return "image/png";
  if (data.starts_with("\xff\xd8\xff")) return "image/jpeg";
  if (data.starts_with("GIF87a") || data.starts_with("GIF89a")) return "image/gif";
  if (data.starts_with("RIFF") && data.substr(0, 12).ends_with("WEBP")) return "image/webp";
  return {};
}

}  // namespace space::mcp
