#include "runtime/cli/history_tree.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "runtime/cli/describe.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

struct tree_node {
  const pb::Snapshot* snapshot = nullptr;
  bool is_head = false;
  std::vector<tree_node*> children;  // Oldest first.
  size_t weight = 0;                 // Its descendants and itself; the head outweighs all others.
};

void weigh(const std::vector<tree_node*>& roots) {
  std::vector<tree_node*> parents_first = roots;
  for (size_t next = 0; next < parents_first.size(); ++next) {
    const std::vector<tree_node*>& children = parents_first[next]->children;
    parents_first.insert(parents_first.end(), children.begin(), children.end());
  }
  for (tree_node* node : std::views::reverse(parents_first)) {
    node->weight = node->is_head ? parents_first.size() : 1;
    for (const tree_node* child : node->children) node->weight += child->weight;
  }
}

table_row row_of(const tree_node& node, const std::string& margin) {
  const pb::Snapshot& snapshot = *node.snapshot;
  return {concat(margin, node.is_head ? "@ " : "o ", snapshot.id()),
          lower_case(pb::Snapshot::Kind_Name(snapshot.kind())) +
              (snapshot.has_processes() ? "+processes" : ""),
          local_time(snapshot.created_unix_ms()),
          format_size(snapshot.size_bytes()),
          snapshot.session(),
          node.is_head ? "← now" : ""};
}

// NOLINTNEXTLINE(misc-no-recursion): a side line has at most half of its parent's weight.
void draw_line(const tree_node* node, const std::string& first_margin, const std::string& margin,
               table& rows) {
  rows.push_back(row_of(*node, first_margin));
  while (!node->children.empty()) {
    const tree_node* trunk =
        std::ranges::max(std::views::reverse(node->children), {}, &tree_node::weight);
    for (const tree_node* side : node->children) {
      if (side != trunk) draw_line(side, margin + "├─", margin + "│ ", rows);
    }
    node = trunk;
    rows.push_back(row_of(*node, margin));
  }
}

}  // namespace

table history_tree(const pb::SnapshotList& history) {
  std::map<std::string_view, tree_node> nodes;
  for (const pb::Snapshot& snapshot : history.snapshots()) {
    nodes[snapshot.id()] = {.snapshot = &snapshot, .is_head = snapshot.id() == history.head()};
  }
  std::vector<tree_node*> roots;
  for (const pb::Snapshot& snapshot : history.snapshots()) {
    const auto parent = nodes.find(snapshot.parent());
    (parent == nodes.end() ? roots : parent->second.children).push_back(&nodes[snapshot.id()]);
  }
  weigh(roots);

  table rows{{"SNAPSHOT", "KIND", "TAKEN", "SIZE", "SESSION"}};
  for (const tree_node* root : roots) {
    if (root != roots.front()) rows.emplace_back();  // Or it would seem to continue the last line.
    draw_line(root, "", "", rows);
  }
  return rows;
}

}  // namespace space::cli
