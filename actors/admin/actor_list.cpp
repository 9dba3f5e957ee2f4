#include "actors/admin/actor_list.hpp"

#include "runtime/os/text.hpp"

namespace space::admin {

actor_list depth_first(placed_actor top) {
  top.branch = top.indent = "";
  actor_list ordered;
  actor_list waiting{std::move(top)};
  while (!waiting.empty()) {
    const placed_actor& next = ordered.emplace_back(std::move(waiting.back()));
    waiting.pop_back();
    const auto& children = next.status->children();
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      const bool is_last = child == children.rbegin();
      waiting.push_back({&*child, next.node, next.status->id(),
                         next.indent + (is_last ? "└─ " : "├─ "),
                         next.indent + (is_last ? "   " : "│  ")});
    }
  }
  return ordered;
}

actor_list depth_first(const pb::Trees& trees) {
  actor_list all;
  for (const pb::ActorStatus& root : trees.roots())
    std::ranges::move(depth_first(placed_actor{&root, root.node()}), std::back_inserter(all));
  return all;
}

result<placed_actor> find_actor(const pb::Trees& trees, std::string_view typed) {
  constexpr size_t most_named = 5;
  const std::string whole = lower_case(trim(typed));
  actor_list found = depth_first(trees);
  std::erase_if(found, [&](const placed_actor& each) {
    std::string_view wanted = whole;
    const std::string its_node = lower_case(each.node) + '/';
    if (wanted.starts_with(its_node)) wanted.remove_prefix(its_node.size());
    if (wanted.starts_with('#')) wanted.remove_prefix(1);
    return wanted.empty() ||
           (wanted != concat(each.status->id()) && wanted != lower_case(each.status->name()));
  });
  if (found.empty())
    return fail(code::NOT_FOUND, "actor ", in_quotes(typed), " not found; see 'space-admin tree'");
  if (found.size() == 1) return found.front();
  std::string choices;
  for (size_t index = 0; index < std::min(found.size(), most_named); ++index)
    choices += concat(' ', found[index].address(), " (", found[index].status->kind(), ')');
  return fail(code::INVALID, in_quotes(typed), " could mean ", found.size(), " actors:", choices,
              found.size() > most_named ? " …" : "");
}

}  // namespace space::admin
