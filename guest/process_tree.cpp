#include "guest/process_tree.hpp"

#include <csignal>
#include <unordered_set>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

/// Signals each process before listing its children, so that it adds none behind our back.
void signal_unseen(const tree_roots& roots, int signal, std::unordered_set<pid_t>& signalled) {
  constexpr size_t max_visits = 1 << 17;
  std::vector<pid_t> waiting = roots();
  for (size_t visits = 0; !waiting.empty() && visits < max_visits; ++visits) {
    const pid_t pid = waiting.back();
    waiting.pop_back();
    if (signalled.insert(pid).second) ::kill(pid, signal);
    const std::vector<pid_t> children = children_of(pid);
    waiting.insert(waiting.end(), children.begin(), children.end());
  }
}

}  // namespace

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  const std::string threads = concat("/proc/", parent, "/task/");
  for (const auto& thread :
       os::list_folder(AT_FDCWD, threads).value_or(std::vector<std::string>())) {
    const auto list = os::read_file(AT_FDCWD, concat(threads, thread, "/children")).value_or("");
    for (const std::string_view word : split(list, " \n")) {
      if (const auto pid = to_number<pid_t>(word)) children.push_back(*pid);
    }
  }
  return children;
}

void signal_tree(const tree_roots& roots, int signal) {
  // Listed first: a process that dies of the signal hands its children to a root already passed.
  std::unordered_set<pid_t> tree;
  signal_unseen(roots, 0, tree);
  for (const pid_t pid : tree) ::kill(pid, signal);
}

void kill_tree(const tree_roots& roots) {
  constexpr int max_passes = 16;
  std::unordered_set<pid_t> stopped;
  for (int pass = 0; pass < max_passes; ++pass) {
    const size_t known = stopped.size();
    signal_unseen(roots, SIGSTOP, stopped);
    if (stopped.size() == known) break;
  }
  for (const pid_t pid : stopped) ::kill(pid, SIGKILL);
}

}  // namespace space::guest
