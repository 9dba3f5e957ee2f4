// The leader's decision alone, for a cluster that exists only as numbers.
#include <random>

#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/cluster/placement.hpp"

namespace space::bench {
namespace {

constexpr uint32_t simulated_nodes = 1000;
constexpr uint32_t simulated_templates = 200;

std::string simulated_digest(uint32_t number) { return concat("sha256:", 1000 + number); }

cluster::candidate simulated_node(uint32_t number, std::mt19937& chance) {
  pb::NodeRecord node;
  node.set_name(concat("node-", number));
  pb::NodeLoad& load = *node.mutable_load();
  load.add_backends("native");
  if (number % 4 != 0) load.add_backends("firecracker");
  load.set_auto_backend(*load.backends().rbegin());
  load.set_cores(32U << chance() % 3);
  load.set_max_sessions(2000);
  for (int count = 0; count < 20; ++count) {
    load.add_templates(cluster::mark_of(simulated_digest(chance() % simulated_templates)));
    if (count < 4) load.add_warm(load.templates(count));
  }
  return cluster::candidate(node);
}

}  // namespace

result<> scheduler_row(testbed& bed) {
  const uint32_t sessions = bed.is_short() ? 50'000 : 1'000'000;
  std::mt19937 chance(1);
  std::vector<cluster::candidate> nodes;
  nodes.reserve(simulated_nodes);
  while (nodes.size() < simulated_nodes) nodes.push_back(simulated_node(nodes.size(), chance));
  const auto any_node = [&] { return nodes[chance() % simulated_nodes].name; };
  const seconds taken = SPACE_TRY(time_of([&]() -> result<> {
    for (uint32_t placed = 0; placed < sessions; ++placed) {
      pb::Place wish;
      wish.set_count(1);
      wish.set_backend(placed % 3 == 0 ? "firecracker" : "");
      wish.set_template_digest(simulated_digest(chance() % simulated_templates));
      wish.set_asker(any_node());
      if (placed % 4 == 0) wish.set_holder(any_node());
      cluster::candidate& chosen = nodes[SPACE_TRY(cluster::place(nodes, wish))];
      chosen.memory_in_use = static_cast<double>(++chosen.sessions) / chosen.max_sessions;
    }
    return {};
  }));
  print_amount(concat("placing ", sessions, " sessions on ", simulated_nodes, " simulated nodes"),
               sessions / taken.count(), " a second", at_least(10'000));
  return {};
}

}  // namespace space::bench
