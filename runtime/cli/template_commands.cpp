#include <unistd.h>

#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/progress_bar.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/session_file.hpp"
#include "runtime/client/template_source.hpp"

namespace space::cli {

exit_status template_import_main(const invocation& call) {
  command_line line(call, "[OPTIONS] NAME SOURCE",
                    "space template import debian rootfs.tar.gz\n"
                    "space template import -w /app -e PYTHONUNBUFFERED=1 app ./oci-layout\n"
                    "docker save python:3 | space template import python -");
  std::string word;
  std::string source;
  line.argument("NAME", word, "What --template will call it");
  line.argument(
      "SOURCE", source,
      "A root filesystem tarball or folder, an OCI layout, a 'docker save' archive, or -");
  defaults_options defaults(line);
  startup_options startup(line);
  SPACE_TRY(line.parse());
  const std::string name = SPACE_TRY(parse_name(word, "the template's name"));
  const pb::Defaults overrides = SPACE_TRY(defaults.value());
  const pb::Startup start = SPACE_TRY(startup.value());
  if (source == "-" && ::isatty(STDIN_FILENO) == 1) {
    return line.misuse("'-' reads an archive from stdin, which is a terminal");
  }

  client node = SPACE_TRY(client::connect());
  progress_bar bar("Importing");
  const pb::Template imported =
      SPACE_TRY(import_template(node, name, source, overrides, start, bar.updater()));
  bar.erase();
  return print(imported.digest() + '\n');
}

exit_status template_save_main(const invocation& call) {
  command_line line(call, "[OPTIONS] NAME ID|SNAPSHOT",
                    "space template save with-deps dev\n"
                    "space run --template with-deps -- python3 -m pytest");
  std::string word;
  line.argument("NAME", word, "What --template will call it");
  source_argument source(line);
  startup_options startup(line);
  SPACE_TRY(line.parse());
  const std::string name = SPACE_TRY(parse_name(word, "the template's name"));
  const std::string id = SPACE_TRY(source.value());
  const pb::Startup start = SPACE_TRY(startup.value());

  client node = SPACE_TRY(client::connect());
  progress_bar bar("Saving");
  const pb::Template saved = SPACE_TRY(save_template(node, name, id, start, bar.updater()));
  bar.erase();
  return print(saved.digest() + '\n');
}

exit_status template_ls_main(const invocation& call) {
  command_line line(call, "[OPTIONS]", "space template ls");
  listing output(line);
  SPACE_TRY(line.parse());

  client node = SPACE_TRY(client::connect());
  return output.print_all(SPACE_TRY(node.templates()).templates(), template_table);
}

exit_status template_rm_main(const invocation& call) {
  command_line line(call, "NAME...", "space template rm debian");
  std::vector<std::string> words;
  line.more_arguments(words);
  SPACE_TRY(line.parse());
  const std::vector<std::string> names = split_names(words);
  if (names.empty()) return line.misuse("NAME is required");

  client node = SPACE_TRY(client::connect());
  return try_each(names, [&node](const std::string& name) { return node.remove_template(name); });
}

}  // namespace space::cli
