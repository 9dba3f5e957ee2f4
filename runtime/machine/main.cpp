// space-machine: the first process of a microVM. It runs one native sandbox there, for its node.
#include "runtime/machine/agent.hpp"
#include "runtime/machine/boot.hpp"
#include "runtime/machine/node_port.hpp"
#include "runtime/os/files.hpp"

namespace space::machine {
namespace {

result<> serve() {
  if (::getpid() != 1) return fail(code::INVALID, "only a microVM's kernel starts this");
  SPACE_TRY(prepare_system());
  node_port port = SPACE_TRY(node_port::open());
  const auto sandbox = SPACE_TRY(inner_sandbox::open());
  std::unique_ptr<agent> node;
  os::poll_set waits;
  for (;;) {
    if (node && node->is_closed()) node.reset();
    if (node) node->advance(waits);
    // Last, since it replaces what the handlers above belong to.
    port.advance(waits, [&](os::unique_fd channel) {
      node = std::make_unique<agent>(std::move(channel), *sandbox);
    });
    waits.wait_and_handle();
  }
}

}  // namespace
}  // namespace space::machine

int main() {
  using namespace space;
  const result<> served = machine::serve();
  std::ignore =
      os::write_all(STDERR_FILENO, concat("space-machine: ", served.error().message, '\n'));
  return 1;
}
