#include "runtime/cluster/placement.hpp"

#include <algorithm>
#include <limits>

#include "runtime/backends/backend_set.hpp"
#include "runtime/node/config.hpp"
#include "runtime/os/text.hpp"

namespace space::cluster {
namespace {

// In sessions for each core.
constexpr double full_memory_cost = 32;
constexpr double snapshot_worth = 64;
constexpr double template_worth = 8;
constexpr double warm_worth = 0.5;
constexpr double no_hop_worth = 0.25;

constexpr uint32_t auto_bit = 1U << backend_names.size();

uint32_t bit_of(std::string_view backend) {
  if (backend.empty() || backend == "auto") return auto_bit;
  const auto* found = std::ranges::find(backend_names, backend);
  return found == backend_names.end() ? 0 : 1U << (found - backend_names.begin());
}

bool has(const std::vector<uint64_t>& marks, uint64_t mark) {
  return std::ranges::find(marks, mark) != marks.end();
}

}  // namespace

uint64_t mark_of(std::string_view digest) {
  const std::string_view digits = digest.substr(digest.find(':') + 1, 16);
  uint64_t mark = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), mark, 16);
  return mark;
}

candidate::candidate(const pb::NodeRecord& node) : name(node.name()) {
  const pb::NodeLoad& load = node.load();
  for (const std::string& backend : load.backends()) backends |= bit_of(backend);
  if (!load.auto_backend().empty()) backends |= auto_bit;
  isolation = static_cast<uint32_t>(has_own_kernel(load.auto_backend()) ? space::isolation::microvm
                                                                        : space::isolation::native);
  cores = std::max(load.cores(), 1U);
  sessions = load.sessions();
  max_sessions = load.max_sessions();
  memory_in_use = static_cast<double>(load.used_memory_bytes()) /
                  static_cast<double>(std::max<uint64_t>(load.memory_bytes(), 1));
  is_short_of_memory = load.is_short_of_memory();
  templates.assign(load.templates().begin(), load.templates().end());
  warm.assign(load.warm().begin(), load.warm().end());
}

result<size_t> place(std::span<const candidate> nodes, const pb::Place& wish) {
  const std::string backend = lower_case(trim(wish.backend()));
  const uint32_t bit = bit_of(backend);
  const uint64_t mark = mark_of(wish.template_digest());
  const uint32_t least_isolation = bit == auto_bit ? wish.isolation() : 0;
  bool is_any_open = false;
  bool is_any_fit = false;
  size_t best = nodes.size();
  double least_cost = std::numeric_limits<double>::infinity();
  for (size_t index = 0; index < nodes.size(); ++index) {
    const candidate& node = nodes[index];
    if (node.backends == 0 || std::ranges::count(wish.unless(), node.name) > 0 ||
        (!wish.node().empty() && node.name != wish.node()))
      continue;
    is_any_open = true;
    if ((node.backends & bit) == 0 || node.isolation < least_isolation) continue;
    is_any_fit = true;
    if (node.is_short_of_memory || node.sessions + wish.count() > node.max_sessions) continue;
    double cost = static_cast<double>(node.sessions) / node.cores +
                  full_memory_cost * node.memory_in_use * node.memory_in_use;
    if (node.name == wish.holder()) cost -= snapshot_worth;
    if (cost - template_worth - warm_worth - no_hop_worth >= least_cost) continue;
    if (has(node.templates, mark)) cost -= template_worth;
    if (has(node.warm, mark)) cost -= warm_worth;
    if (node.name == wish.asker()) cost -= no_hop_worth;
    if (cost >= least_cost) continue;
    least_cost = cost;
    best = index;
  }
  if (best < nodes.size()) return best;
  const std::string who =
      wish.node().empty() ? "no node" : "no node named " + in_quotes(wish.node());
  if (!is_any_open) return fail(code::NOT_FOUND, who, " is up and takes sessions");
  if (is_any_fit) return fail(code::LIMIT, who, " has the room, or the memory, for more sessions");
  if (bit != auto_bit) return fail(code::UNSUPPORTED, who, " has the backend ", in_quotes(backend));
  return fail(code::UNSUPPORTED, who,
              " can give a session the isolation that it must have; see docs/backends.md");
}

}  // namespace space::cluster
