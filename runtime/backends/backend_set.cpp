#include "runtime/backends/backend_set.hpp"

#include "messages/ids.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

// Stored: the digit that leads a machine's id.
constexpr char firecracker_digit = 'f';
constexpr char qemu_digit = 'e';

}  // namespace

std::string new_sandbox_id(const std::string& backend) {
  std::string random = random_hex(sandbox_id_digits);
  if (backend == "native") return random;
  return (backend == "qemu" ? qemu_digit : firecracker_digit) + random;
}

std::string backend_of(const std::string& sandbox) {
  if (!is_in_machine(sandbox)) return "native";
  return sandbox[0] == qemu_digit ? "qemu" : "firecracker";
}

void backend_set::add(const std::string& name, std::unique_ptr<backend> one, result<> is_usable) {
  others_[name] = {std::move(one), std::move(is_usable)};
}

result<std::string> backend_set::choose(std::string_view asked) const {
  std::string name = lower_case(trim(asked));
  if (name.empty() || name == "auto" || name == "native") return "native";
  const auto found = others_.find(name);
  if (found != others_.end() && found->second.is_usable) return name;
  if (found != others_.end()) return within(found->second.is_usable.error(), "the backend ", name);
  std::string known = "native";
  for (const auto& [other, each] : others_) known += each.is_usable ? ", " + other : "";
  return fail(code::UNSUPPORTED, "this node has no backend ", in_quotes(name), "; it has: ", known);
}

backend& backend_set::named(const std::string& name) const {
  const auto found = others_.find(name);
  return found == others_.end() ? pool : *found->second.one;
}

}  // namespace space
