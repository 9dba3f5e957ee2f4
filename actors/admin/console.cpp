#include "actors/admin/console.hpp"

#include <cstdlib>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {

void remark(std::string_view message) {
  std::ignore = os::write_all(STDERR_FILENO, concat("space-admin: ", printable(message), '\n'));
}

void exit_with(const exit_status& outcome) {
  if (!outcome) remark(outcome.error().message);
  std::_Exit(outcome.value_or(failure_status));
}

}  // namespace space::admin
