// Finding and signalling descendants through /proc.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace space::guest {

std::vector<pid_t> children_of(pid_t parent);

/// Yields the tops of a tree. It is asked again, because orphans move up to there.
using tree_roots = std::function<std::vector<pid_t>()>;

void signal_tree(const tree_roots& roots, int signal);

/// Stops the whole tree first, so that a fork bomb cannot refill the places of the dead.
void kill_tree(const tree_roots& roots);

}  // namespace space::guest
