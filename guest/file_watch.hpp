#pragma once

#include "messages/result.hpp"

namespace space::guest {

struct watch_order {
  std::string folder;
  bool is_deep = false;
  bool with_entries = false;
};

/// Reports on stderr until nobody reads stdout.
result<> watch_folder(const watch_order& order);

/// Leaves a process behind, which keeps the events until it is asked for them.
result<> start_watcher(const watch_order& order, const std::string& name);

/// Reports on stderr all that happened before the call.
result<> report_watched(const std::string& name);
result<> stop_watcher(const std::string& name);

}  // namespace space::guest
