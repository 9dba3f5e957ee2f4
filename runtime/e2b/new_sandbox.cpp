#include "runtime/e2b/new_sandbox.hpp"

#include "runtime/e2b/lifecycle.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/url.hpp"

namespace space::e2b {
namespace {

result<sandbox_options> plan_options(const fields& asked, uint64_t timeout_seconds) {
  const fields network = SPACE_TRY(asked.object("network"));
  if (!SPACE_TRY(network.flag("exposeLocalhostPorts", true)))
    return fail(code::UNSUPPORTED, "SPACE does not support exposeLocalhostPorts: false");
  sandbox_options options;
  options.has_private_ports = !SPACE_TRY(network.flag("allowPublicTraffic", true));
  options.masked_host = SPACE_TRY(network.text("maskRequestHost"));
  if (!secrets::is_visible_ascii(options.masked_host))
    return fail(code::INVALID, "maskRequestHost must be a host, with no spaces");
  options.forgets_memory = !SPACE_TRY(asked.flag("autoPauseMemory", true));
  if (SPACE_TRY(SPACE_TRY(asked.object("autoResume")).flag("enabled")))
    options.resumes_for_seconds = std::max(timeout_seconds, usual_timeout_seconds);
  return options;
}

}  // namespace

result<pb::CreateSession> plan_creation(const fields& asked, const pb::ApiKey& key,
                                        uint64_t timeout_seconds) {
  constexpr uint64_t most_cpus = 4096;
  constexpr uint64_t most_mebibytes = 1 << 30;
  pb::CreateSession request;
  *request.mutable_defaults() = SPACE_TRY(asked.variables("envVars"));
  for (const auto& [name, value] : SPACE_TRY(asked.table("metadata"))) {
    if (name == own_label) return fail(code::INVALID, "the metadata key ", name, " is reserved");
    pb::Label& label = *request.add_labels();
    label.set_key(name);
    label.set_value(value);
  }
  const sandbox_options options = SPACE_TRY(plan_options(asked, timeout_seconds));
  *request.add_labels() = options.label();
  request.set_suspends_at_expiry(SPACE_TRY(asked.flag("autoPause")));
  pb::Limits& limits = *request.mutable_limits();
  limits.set_millicpus(SPACE_TRY(asked.number("cpuCount", most_cpus)) * 1000);
  limits.set_memory_bytes(SPACE_TRY(asked.number("memoryMB", most_mebibytes)) * mebibyte);
  const bool allows_internet = SPACE_TRY(asked.flag("allow_internet_access", true));
  const fields rules = SPACE_TRY(asked.object("network"));
  *request.mutable_network() = SPACE_TRY(plan_network(rules, allows_internet, key));
  return request;
}

result<pb::Network> plan_network(const fields& rules, bool allows_internet, const pb::ApiKey& key) {
  SPACE_TRY(rules.refuse({"rules", "egressProxy", "dnsServers", "httpsPorts"}));
  for (const std::string& denied : SPACE_TRY(rules.texts("denyOut"))) {
    if (denied != "0.0.0.0/0") {
      return fail(code::UNSUPPORTED, "SPACE cannot deny just ", in_quotes(denied),
                  "; deny all traffic, and allow some");
    }
    allows_internet = false;
  }
  pb::Network narrowed;
  for (const std::string& allowed : SPACE_TRY(rules.texts("allowOut"))) {
    const auto rule = egress::parse_rule(allowed);
    if (!rule || std::ranges::count(key.network().rules(), rule->text) == 0) {
      return fail(code::DENIED, "allowOut: ", in_quotes(allowed),
                  " is not among the rules that the API key was given with --allow");
    }
    narrowed.add_rules(rule->text);
  }
  return allows_internet ? key.network() : narrowed;
}

}  // namespace space::e2b
