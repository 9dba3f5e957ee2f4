#include "runtime/cli/hidden_input.hpp"

#include <termios.h>

#include <array>

#include "runtime/cli/signal_inbox.hpp"
#include "runtime/cli/terminal.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

constexpr size_t max_hidden_bytes = 1 << 20;

constexpr char control(char letter) { return static_cast<char>(letter & 0x1f); }

/// The terminal's own line editing would cut a long token at 4,095 bytes, and say nothing.
result<std::string> edit_line() {
  std::string line;
  std::array<char, 4096> buffer{};
  while (line.size() <= max_hidden_bytes) {
    const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count < 0 && errno != EINTR) return os::fail_errno("read the terminal");
    for (const int signal : signal_inbox::take()) {
      if (signal != SIGWINCH) return fail(code::INTERRUPTED, "interrupted");
    }
    if (count == 0) return fail(code::INTERRUPTED, "the terminal was closed");
    for (std::string_view keys(buffer.data(), std::max<ssize_t>(count, 0)); !keys.empty();) {
      const char key = keys.front();
      keys.remove_prefix(1);
      if (key == '\r' || key == '\n' || key == control('D')) {
        if (trim(keys).empty()) return line;
        return fail(code::INVALID, "more than one line was pasted");
      }
      if (key == control('C')) return fail(code::INTERRUPTED, "interrupted");
      if (key == control('U')) {
        line.clear();
      } else if (key != '\x7f' && key != '\b') {
        line += key;
      } else if (!line.empty()) {
        line.pop_back();
      }
    }
  }
  return fail(code::LIMIT, "the line is longer than ", max_hidden_bytes, " bytes");
}

}  // namespace

result<std::string> read_hidden(std::string_view prompt) {
  if (::isatty(STDIN_FILENO) != 1) {
    result<std::string> all = os::read_all(STDIN_FILENO, max_hidden_bytes);
    return all ? std::move(all) : within(all.error(), "stdin");
  }
  const signal_inbox signals;
  raw_mode raw;
  raw.enter();
  if (!raw.active()) return fail(code::INVALID, "a background job cannot ask for the value");
  std::ignore = os::write_all(STDERR_FILENO, printable(prompt) + " (not shown): ");
  result<std::string> line = edit_line();
  ::tcflush(STDIN_FILENO, TCIFLUSH);  // The shell must not get the rest of a paste.
  raw.leave();
  std::ignore = os::write_all(STDERR_FILENO, "\n");
  return line;
}

}  // namespace space::cli
