// The shell holds no connection and has no thread: it forks for each command. So Ctrl-C ends just
// that command, and the shell outlasts the node that it began with.
#include "actors/admin/shell.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "actors/admin/commands.hpp"
#include "actors/admin/line_editor.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

constexpr unsigned completion_seconds = 5;

result<pid_t> start_child(const std::function<exit_status()>& work) {
  const pid_t child = SPACE_SYS(::fork(), "start a command");
  if (child != 0) return child;
  std::signal(SIGINT, SIG_DFL);
  exit_with(work());
}

exit_status await_child(pid_t child) {
  int status = 0;
  SPACE_SYS(::waitpid(child, &status, 0), "wait for a command");
  return WIFSIGNALED(status) ? cli::signal_status(WTERMSIG(status)) : WEXITSTATUS(status);
}

bool is_farewell(std::string_view line) {
  const std::string word = lower_case(trim(line));
  return word == "exit" || word == "quit";
}

exit_status run_line(const std::string& line, const options& of_shell) {
  if (trim(line).starts_with('#')) return 0;
  word_list words = SPACE_TRY(split_line(line));
  const options given = SPACE_TRY(take_options(words, of_shell));
  if (words.empty()) return 0;
  return await_child(SPACE_TRY(start_child([&] { return run_command(words, given); })));
}

result<word_list> completions(word_list words, const options& of_shell) {
  const options given = SPACE_TRY(take_options(words, of_shell));
  os::pipe_ends pipe = SPACE_TRY(os::make_pipe());
  const auto list = [&]() -> exit_status {
    ::alarm(completion_seconds);
    std::string lines;
    for (const std::string& word : next_words(words, given).value_or(word_list()))
      lines += printable(word) + '\n';
    SPACE_TRY(os::write_all(pipe.write.get(), lines));
    return 0;
  };
  const pid_t child = SPACE_TRY(start_child(list));
  pipe.write.reset();
  const std::string lines = os::read_all(pipe.read.get(), 64 << 20).value_or("");
  pipe.read.reset();
  SPACE_TRY(await_child(child));
  word_list found = words.empty() ? word_list{"help", "exit"} : word_list();
  for (const std::string_view word : split(lines, "\n")) found.emplace_back(word);
  return found;
}

exit_status run_script(const options& given) {
  for (std::string line; std::getline(std::cin, line) && !is_farewell(line);) {
    if (const int status = SPACE_TRY(run_line(line, given)); status != 0) return status;
  }
  return 0;
}

exit_status converse(const options& given) {
  const char* home = std::getenv("HOME");
  line_editor editor(
      home == nullptr ? "" : concat(home, "/.space_admin_history"),
      [&](const word_list& words) { return completions(words, given).value_or(word_list()); });
  std::signal(SIGINT, SIG_IGN);
  SPACE_TRY(print("'help' lists the commands, and Tab completes them.\n"));
  while (const auto line = editor.read()) {
    if (is_farewell(*line)) return 0;
    const exit_status status = run_line(*line, given);
    if (!status) remark(status.error().message);
    if (status == cli::signal_status(SIGINT)) SPACE_TRY(print("\n"));
  }
  return print("\n");
}

}  // namespace

exit_status run_shell(const options& given) {
  return ::isatty(STDIN_FILENO) == 1 ? converse(given) : run_script(given);
}

}  // namespace space::admin
