#include "runtime/cli/copying.hpp"
#include "runtime/cli/subcommands.hpp"

namespace space::cli {

exit_status cp_main(const invocation& call) {
  command_line line(call, "[OPTIONS] SRC DST",
                    "space cp report.csv dev:/tmp\n"
                    "space cp dev:/src/dist .\n"
                    "space cp ./a:b.txt dev:/tmp    # ./ marks a host's path that has a colon");
  std::string source;
  std::string destination;
  bool force = false;
  bool with_secrets = false;
  line.argument("SRC", source, "A file or folder: PATH on the host, or ID:PATH");
  line.argument("DST", destination, "Its new name, or a folder that exists, as for cp -r");
  line.flag("--force", force, "Also write git hooks and git config on the host");
  line.flag("--with-secrets", with_secrets, "Also send a folder's .env files, keys and passwords");
  SPACE_TRY(line.parse());

  if (source.empty() || destination.empty()) return line.misuse("a path is empty");
  const std::optional<session_path> from = parse_session_path(source);
  const std::optional<session_path> to = parse_session_path(destination);
  if (from.has_value() == to.has_value()) {
    return line.misuse("one side must be ID:PATH, and the other a path on the host");
  }
  const session_path& inside = to ? *to : *from;
  const std::string session = SPACE_TRY(parse_session_id(inside.session));

  client node = SPACE_TRY(client::connect());
  SPACE_TRY(copy_with_progress(node, session, to ? copy_direction::in : copy_direction::out,
                               {.host = to ? source : destination, .sandbox = inside.path},
                               {.force = force, .leave_out_secrets = !with_secrets},
                               copy_mode::like_cp));
  return 0;
}

}  // namespace space::cli
