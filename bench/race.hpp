#pragma once

#include "bench/report.hpp"
#include "bench/testbed.hpp"

namespace space::bench {

/// A contender whose sample is a whole process.
contender whole_process(std::string name, program argv);

/// SPACE against any number of peers at one piece of work.
class race {
 public:
  race(testbed& bed, contender ours) : bed_(bed), contenders_{std::move(ours)} {}

  void add(contender rival, std::optional<target> goal);

  /// A peer whose sample is its process, unless it is left out.
  result<> add_peer(const std::string& name, std::optional<target> goal = {});

  /// Prints a line for each rival.
  result<> run(const std::string& work, const schedule& plan, uint64_t bytes_per_sample = 0);

 private:
  testbed& bed_;
  std::vector<contender> contenders_;  // Ours is first.
  std::vector<std::optional<target>> goals_;
};

}  // namespace space::bench
