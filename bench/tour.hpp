// The life of a session, timed step by step. For backends that are too slow for many samples.
#pragma once

#include "bench/session_work.hpp"

namespace space::bench {

/// Its steps run in this order. The first and the last are not timed.
struct tour {
  /// Files of the testbed: `copy_in` reads the one, and `copy_out` writes the other.
  static constexpr const char* original = "tour-original";
  static constexpr const char* copy = "tour-copy";

  std::string name;
  step begin;
  step copy_in;
  step copy_out;
  step snapshot;
  step pause_and_resume;
  step branch;
  step roll_back;
  step remove;  // The branch.
  step end;
};

/// `settle` waits for the node's clean-up after each.
tour tour_of_sessions(const testbed& bed, const test_node& node, client& api,
                      const std::string& backend, const step& settle);

/// Takes each a few times in turn, and prints a line for each step.
result<> compare_tours(const testbed& bed, const std::string& place, const tour& ours,
                       const tour& theirs);

}  // namespace space::bench
