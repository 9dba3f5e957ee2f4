#include <unistd.h>

#include "runtime/cli/harmless_text.hpp"
#include "runtime/cli/listing.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"
#include "runtime/client/message_reader.hpp"

namespace space::cli {
namespace {

exit_status print_changes(command& reading, bool as_json) {
  message_reader<pb::Change> reader;
  while (const auto chunk = SPACE_TRY(reading.read())) {
    std::string lines;
    for (const pb::Change& change : SPACE_TRY(reader.feed(chunk->data.view()))) {
      lines += as_json ? json_line(change) : text_line(change);
    }
    if (const int status = SPACE_TRY(print(lines)); status != 0) return status;
  }
  SPACE_TRY(reader.finish());
  return 0;
}

exit_status print_patch(command& reading) {
  const bool on_terminal = ::isatty(STDOUT_FILENO) == 1;
  harmless_text screen;
  while (const auto chunk = SPACE_TRY(reading.read())) {
    const std::string_view raw = chunk->data.view();
    const int status = SPACE_TRY(on_terminal ? print(screen.feed(raw)) : print(raw));
    if (status != 0) return status;
  }
  return print(screen.finish());
}

}  // namespace

exit_status diff_main(const invocation& call) {
  command_line line(call, "[OPTIONS] ID[:PATH] [SNAPSHOT]",
                    "space diff dev    # A is added, M changed and D removed\n"
                    "space diff dev:/etc snap-0123456789ab\n"
                    "space diff --patch dev:/src | git apply");
  std::string word;
  std::optional<std::string> since;
  bool as_patch = false;
  line.argument("ID", word, "A session or a snapshot; with :PATH, only what is beneath that");
  line.optional_argument("SNAPSHOT", since, "What to compare with (default: the session's start)");
  line.flag("--patch", as_patch, "Print a patch for 'git apply', of PATH or the working directory");
  listing output(line);
  SPACE_TRY(line.parse());
  if (as_patch && output.as_json()) return line.misuse("give either --patch or --json");
  const session_path target =
      parse_session_path(word).value_or(session_path{word, as_patch ? "." : "/"});
  pb::ReadSnapshot request;
  request.set_source(SPACE_TRY(parse_id(target.session, "the session's id")));
  request.set_form(as_patch ? pb::ReadSnapshot::PATCH : pb::ReadSnapshot::CHANGES);
  request.set_path(target.path);
  if (since) request.set_since(SPACE_TRY(parse_snapshot_id(*since)));

  client node = SPACE_TRY(client::connect());
  command reading = SPACE_TRY(node.read_snapshot(request));
  reading.on_notice(say);
  return as_patch ? print_patch(reading) : print_changes(reading, output.as_json());
}

}  // namespace space::cli
