// space-admin: joins the nodes' actor system as a CAF node of its own.
#include <csignal>

#include "actors/admin/commands.hpp"
#include "actors/admin/shell.hpp"

int main(int count, char** values) {
  using namespace space::admin;
  std::signal(SIGPIPE, SIG_IGN);
  word_list words(values + std::min(count, 1), values + count);
  const auto given = take_options(words, options::from_environment());
  if (!given) exit_with(space::failure(given.error()));
  exit_with(words.empty() ? run_shell(*given) : run_command(words, *given));
}
