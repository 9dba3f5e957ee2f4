#include <unistd.h>

#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/progress_bar.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/session_file.hpp"
#include "runtime/client/template_source.hpp"
#include "runtime/registry/builder.hpp"
#include "runtime/registry/pull.hpp"

namespace space::cli {
namespace {

/// What `import` and `build` share.
class template_maker {
 public:
  explicit template_maker(command_line& line) : defaults_(line), startup_(line) {
    line.argument("NAME", word_, "What --template will call it");
  }

  /// `open` is called only once the words have proved good and the node has answered.
  exit_status make(const std::function<result<layer_feed>(const registry::notifier&)>& open) {
    const std::string name = SPACE_TRY(parse_name(word_, "the template's name"));
    const pb::Defaults overrides = SPACE_TRY(defaults_.value());
    const pb::Startup start = SPACE_TRY(startup_.value());
    client node = SPACE_TRY(client::connect());

    std::optional<progress_bar> bar;
    layer_feed feed = SPACE_TRY(open([&bar](std::string_view notice) {
      if (bar) bar->erase();
      say(notice);
    }));
    bar.emplace("Importing");
    const pb::Template imported =
        SPACE_TRY(import_template(node, name, std::move(feed), overrides, start, bar->updater()));
    bar.reset();
    return print(imported.digest() + '\n');
  }

 private:
  std::string word_;
  defaults_options defaults_;
  startup_options startup_;
};

}  // namespace

exit_status template_import_main(const invocation& call) {
  command_line line(call, "[OPTIONS] NAME SOURCE",
                    "space template import python python:3.12-slim\n"
                    "space template import debian rootfs.tar.gz\n"
                    "space template import -w /app -e PYTHONUNBUFFERED=1 app ./oci-layout\n"
                    "docker save python:3 | space template import python -");
  template_maker maker(line);
  std::string source;
  line.argument("SOURCE", source,
                "An image in a registry, a root filesystem tarball or folder, an OCI layout, a "
                "'docker save' archive, or -");
  SPACE_TRY(line.parse());
  if (source == "-" && ::isatty(STDIN_FILENO) == 1) {
    return line.misuse("'-' reads an archive from stdin, which is a terminal");
  }
  return maker.make([&](const registry::notifier& notify) {
    return registry::open_file_or_image(source, notify);
  });
}

exit_status template_build_main(const invocation& call) {
  command_line line(call, "[OPTIONS] NAME DIR [-- BUILDER-OPTION...]",
                    "space template build app .\n"
                    "space template build -f ci/Dockerfile --build-arg VERSION=3 app .\n"
                    "space template build --builder podman app . -- --no-cache");
  template_maker maker(line);
  registry::build_order order;
  line.argument("DIR", order.folder, "The build's context");
  line.option("-f,--file", "FILE", order.file, "The Dockerfile (default: DIR's own)");
  line.option("--build-arg", "NAME=VALUE", order.arguments, "Set one of its ARGs");
  line.option("--target", "STAGE", order.target, "Stop at this stage");
  line.option("--builder", "PROGRAM", order.builder,
              "docker, podman or buildah (default: the first that works)");
  line.more_arguments(order.more_options);
  SPACE_TRY(line.parse());
  return maker.make([&](const registry::notifier& /*notify*/) { return registry::build(order); });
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
