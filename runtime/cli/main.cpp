#include <fcntl.h>
#include <poll.h>

#include <array>
#include <csignal>

#include "runtime/cli/console.hpp"
#include "runtime/cli/subcommands.hpp"

namespace {

/// Otherwise the node's socket would take a closed descriptor's number, and output would go into
/// it. The stand-in is read-only, so writing to it still fails.
void fill_closed_standard_descriptors() {
  std::array<pollfd, 3> standard{{{.fd = 0}, {.fd = 1}, {.fd = 2}}};
  ::poll(standard.data(), standard.size(), 0);
  for (const pollfd& descriptor : standard) {
    if ((descriptor.revents & POLLNVAL) != 0) ::open("/dev/null", O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace space::cli;
  fill_closed_standard_descriptors();
  std::signal(SIGPIPE, SIG_IGN);
  const exit_status status = space_main({"space", "", {argv + std::min(argc, 1), argv + argc}});
  if (status) return *status;
  say(status.error().message);
  return own_error_status;
}
