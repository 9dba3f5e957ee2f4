#include "runtime/node/quotas.hpp"

#include <array>
#include <atomic>

#include "runtime/node/metrics.hpp"
#include "runtime/node/template_catalog.hpp"

namespace space {
namespace {

constexpr uint32_t remote_sessions = 100;
constexpr uint32_t remote_snapshots = 1000;
constexpr uint32_t remote_templates = 10;

/// In the order of `quotas::kind`.
constexpr std::array names{"sessions", "snapshots", "templates", "cpus",
                           "memory",   "disk",      "processes"};
std::array<std::atomic<uint64_t>, names.size()> refusals{};

/// Zero is no limit, on either side.
template <class Number>
Number at_most(Number wanted, Number most) {
  return most != 0 && (wanted == 0 || wanted > most) ? most : wanted;
}

}  // namespace

quotas::quotas(const config& node, std::string tenant) : tenant_(std::move(tenant)) {
  if (const auto own = node.tenants.find(tenant_); own != node.tenants.end()) most_ = own->second;
  if (is_local_tenant(tenant_)) return;
  if (most_.sessions == 0) most_.sessions = remote_sessions;
  if (most_.snapshots == 0) most_.snapshots = remote_snapshots;
  if (most_.templates == 0) most_.templates = remote_templates;
  if (most_.disk == 0) most_.disk = node.disk;
  most_processes_ = node.processes;
}

failure quotas::refuse(kind which, const std::string& why) const {
  const auto index = static_cast<size_t>(which);
  ++refusals.at(index);
  const bool needs_quotes = tenant_.find_first_of(":.") != std::string::npos;
  const std::string table = needs_quotes ? concat('"', tenant_, '"') : tenant_;
  return fail(code::LIMIT, why, " (",
              which == kind::processes ? "limits.processes"
                                       : concat("tenants.", table, '.', names.at(index)),
              " in the node's config)");
}

result<> quotas::check_count(kind which, size_t held, uint32_t most) const {
  if (most == 0 || held < most) return {};
  return refuse(which,
                concat("that would exceed your quota of ", names.at(static_cast<size_t>(which)),
                       ", which is ", most, "; remove some"));
}

result<> quotas::check_sessions(size_t held) const {
  return check_count(kind::sessions, held, most_.sessions);
}

result<> quotas::check_snapshots(size_t held) const {
  return check_count(kind::snapshots, held, most_.snapshots);
}

result<> quotas::check_templates(size_t held) const {
  return check_count(kind::templates, held, most_.templates);
}

result<> quotas::check_saved_memory(uint64_t bytes_in_all) const {
  if (most_.sessions == 0 || most_.disk == 0 || bytes_in_all / most_.sessions <= most_.disk)
    return {};
  return refuse(kind::disk, concat("that would exceed your quota of saved memory, which is ",
                                   format_size(most_.sessions * most_.disk),
                                   "; remove snapshots, or give --files-only"));
}

result<> quotas::check_limits(const pb::Limits& asked) const {
  pb::Limits fitted = asked;
  fit(fitted);
  auto too_high = [this](kind which, const std::string& most) {
    return refuse(which, concat("your quota of ", names.at(static_cast<size_t>(which)), " is ",
                                most, " for each session"));
  };
  if (asked.millicpus() > fitted.millicpus()) return too_high(kind::cpus, concat(most_.cpus));
  if (asked.memory_bytes() > fitted.memory_bytes())
    return too_high(kind::memory, format_size(most_.memory));
  if (asked.disk_bytes() > fitted.disk_bytes())
    return too_high(kind::disk, format_size(most_.disk));
  if (asked.processes() > fitted.processes())
    return too_high(kind::processes, concat(most_processes_));
  return {};
}

void quotas::fit(pb::Limits& limits) const {
  limits.set_millicpus(at_most(limits.millicpus(), most_.cpus * 1000));
  limits.set_memory_bytes(at_most(limits.memory_bytes(), most_.memory));
  limits.set_disk_bytes(at_most(limits.disk_bytes(), most_.disk));
  limits.set_processes(at_most(limits.processes(), most_processes_));
}

void quotas::show_in(metrics& shown) {
  for (size_t index = 0; index < names.size(); ++index) {
    shown.show({"space_quota_refusals_total",
                "Requests that a tenant's quota refused.",
                {{"quota", names.at(index)}},
                [index] { return refusals.at(index).load(); }});
  }
}

}  // namespace space
