#include "runtime/cli/copying.hpp"

#include "runtime/cli/console.hpp"
#include "runtime/cli/progress_bar.hpp"

namespace space::cli {

result<> copy_with_progress(client& node, const std::string& session, copy_direction direction,
                            const copy_paths& paths, copy_options options, copy_mode mode) {
  const bool inwards = direction == copy_direction::in;
  progress_bar bar(inwards ? "Copying in" : "Copying out");
  options.on_progress = bar.updater();
  options.on_left_out = [&bar](const std::string& line) {
    bar.erase();
    say(line);
  };
  return inwards ? copy_in(node, session, paths.host, paths.sandbox, options, mode)
                 : copy_out(node, session, paths.sandbox, paths.host, options, mode);
}

}  // namespace space::cli
