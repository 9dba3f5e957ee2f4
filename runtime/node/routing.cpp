#include "runtime/node/routing.hpp"

#include <algorithm>

#include "runtime/backends/backend_set.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

isolation isolation_of(const std::string& backend) {
  if (has_own_kernel(backend)) return isolation::microvm;
  return backend == "native" ? isolation::native : isolation::any;
}

const char* name_of(isolation level) {
  return level == isolation::microvm ? "a microVM" : "native or a microVM";
}

result<> check_usable(const backend_facts& facts) {
  SPACE_TRY(facts.is_offered);
  if (!facts.works || *facts.works) return {};
  return fail(code::UNSUPPORTED,
              "it failed its probe, which `space doctor` repeats: ", facts.works->error().message);
}

result<route> choose_by_name(const std::string& name, const isolation_floor& floor,
                             const std::function<backend_facts(const std::string&)>& facts_of) {
  if (std::ranges::count(backend_names, name) == 0)
    return fail(code::UNSUPPORTED, "there is no backend ", in_quotes(name),
                "; there are: auto, firecracker, qemu, native, docker");
  SPACE_TRY(check_floor(name, floor));
  const backend_facts facts = facts_of(name);
  // The others fail quickly, and say why.
  const bool may_hang = has_own_kernel(name) && !facts.is_emulated;
  if (const auto usable = may_hang ? check_usable(facts) : facts.is_offered; !usable)
    return within(usable.error(), "this node cannot use the backend ", name);
  return route{name, "asked for", may_hang && !facts.works};
}

}  // namespace

isolation_floor floor_for(const config& node, const std::string& tenant, bool may_share_kernel) {
  isolation_floor floor;
  const auto own = node.tenants.find(tenant);
  if (own != node.tenants.end() && own->second.least_isolation) {
    floor = {*own->second.least_isolation,
             concat("tenants.", tenant, ".isolation in the node's config")};
  } else if (!is_local_tenant(tenant) && !may_share_kernel) {
    floor = {isolation::microvm,
             "an API key shares the host's kernel only if it was made with --share-kernel"};
  }
  if (node.least_isolation && *node.least_isolation >= floor.least)
    floor = {*node.least_isolation, "node.isolation in the node's config"};
  return floor;
}

result<> check_floor(const std::string& backend, const isolation_floor& floor) {
  if (isolation_of(backend) >= floor.least) return {};
  return fail(code::DENIED, "the backend ", backend, " is too weak: your sessions must be ",
              name_of(floor.least), " (", floor.why, ')');
}

result<route> choose_backend(std::string_view asked, const isolation_floor& floor,
                             const std::function<backend_facts(const std::string&)>& facts_of) {
  if (const std::string name = lower_case(trim(asked)); !name.empty() && name != "auto")
    return choose_by_name(name, floor, facts_of);
  std::string passed_over;
  for (const std::string name : backend_names) {
    if (isolation_of(name) < floor.least) break;
    const backend_facts facts = facts_of(name);
    result<> usable = check_usable(facts);
    if (usable && facts.is_emulated)
      usable = fail(code::UNSUPPORTED, "it is emulated, and so only by name");
    if (!usable) {
      passed_over += concat("; not ", name, ": ", usable.error().message);
      continue;
    }
    const bool has_stand_in =
        name == "native" && floor.least == isolation::any && facts_of("docker").is_offered;
    return route{name, "the strongest that works here" + passed_over,
                 !facts.works && (has_own_kernel(name) || has_stand_in)};
  }
  if (floor.least == isolation::any)
    return fail(code::UNSUPPORTED, "no backend works here", passed_over);
  return fail(code::UNSUPPORTED, "your sessions must be ", name_of(floor.least), " (", floor.why,
              "), and none works here", passed_over);
}

}  // namespace space
