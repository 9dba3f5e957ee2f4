#include <unistd.h>

#include <csignal>

#include "runtime/cli/listing.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {

exit_status events_main(const invocation& call) {
  command_line line(call, "[OPTIONS]",
                    "space events\n"
                    "space events --json | jq 'select(.event == \"suspended\")'");
  listing output(line);
  SPACE_TRY(line.parse());

  client node = SPACE_TRY(client::connect());
  std::string lines;
  command feed = SPACE_TRY(node.subscribe([&](const pb::Lifecycle& event) {
    lines += output.as_json() ? json_line(event) : text_line(event);
  }));
  feed.on_notice(say);
  say("listening for events");

  // Watching stdout ends `events | head -1` at once, rather than at the next event.
  pollfd reader{.fd = STDOUT_FILENO};
  result<> listening;
  for (;;) {
    if (const int status = SPACE_TRY(print(std::exchange(lines, ""))); status != 0) return status;
    if (reader.revents != 0) return signal_status(SIGPIPE);
    if (!listening) return within(listening.error(), "no more events");
    if (feed.reply()) return fail(code::INTERRUPTED, "no more events: spaced ended the stream");
    listening = feed.wait({&reader, 1});
  }
}

}  // namespace space::cli
