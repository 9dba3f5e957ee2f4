#include "runtime/cli/console.hpp"

#include <termios.h>

#include <csignal>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {

exit_status print(std::string_view text) {
  const result<> written = os::write_all(STDOUT_FILENO, text);
  if (written) return 0;
  if (written.error().system_error == EPIPE) return signal_status(SIGPIPE);
  return within(written.error(), "stdout");
}

void say(std::string_view message) {
  termios mode{};
  const bool is_raw = ::tcgetattr(STDERR_FILENO, &mode) == 0 && (mode.c_oflag & OPOST) == 0;
  std::ignore =
      os::write_all(STDERR_FILENO, concat("space: ", printable(message), is_raw ? "\r\n" : "\n"));
}

int try_each(const std::vector<std::string>& names,
             const std::function<result<>(const std::string&)>& action) {
  int status = 0;
  for (const std::string& name : names) {
    if (const result<> done = action(name); !done) {
      say(done.error().message);
      status = own_error_status;
    }
  }
  return status;
}

}  // namespace space::cli
