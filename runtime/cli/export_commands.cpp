// The subcommands that move a session through a file: export and import.
#include "runtime/cli/console.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/progress_bar.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/session_file.hpp"

namespace space::cli {
namespace {

result<> check_file_name(const command_line& line, const std::string& file) {
  if (file.empty()) return line.misuse("FILE is empty");
  if (file == "-") return line.misuse("FILE must be a regular file, not stdin or stdout");
  return {};
}

}  // namespace

exit_status export_main(const invocation& call) {
  command_line line(call, "ID|SNAPSHOT FILE",
                    "space export dev dev.space\n"
                    "space export snap-0123456789ab good.space");
  source_argument source(line);
  std::string file;
  line.argument("FILE", file, "The file to write");
  SPACE_TRY(line.parse());
  const std::string id = SPACE_TRY(source.value());
  SPACE_TRY(check_file_name(line, file));

  client node = SPACE_TRY(client::connect());
  progress_bar bar("Exporting");
  SPACE_TRY(export_session(node, id, file, bar.updater()));
  return 0;
}

exit_status import_main(const invocation& call) {
  command_line line(call, "[OPTIONS] FILE",
                    "id=$(space import dev.space)\n"
                    "space import --name dev dev.space");
  std::string file;
  std::optional<std::string> word;
  line.argument("FILE", file, "What 'space export' wrote");
  line.option("--name", "NAME", word, "A name that serves wherever the id does");
  backend_option backend(line, auto_backend_help);
  SPACE_TRY(line.parse());
  const std::string name = word ? SPACE_TRY(parse_name(*word, "--name")) : "";
  SPACE_TRY(check_file_name(line, file));

  client node = SPACE_TRY(client::connect());
  progress_bar bar("Importing");
  const pb::Session session =
      SPACE_TRY(import_session(node, file, name, SPACE_TRY(backend.value()), bar.updater()));
  bar.erase();
  return print(session.id() + '\n');
}

}  // namespace space::cli
