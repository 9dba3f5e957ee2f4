#include "bench/race.hpp"

namespace space::bench {

contender whole_process(std::string name, program argv) {
  return {std::move(name), [argv = std::move(argv)] { return time_of([&] { return run(argv); }); }};
}

void race::add(contender rival, std::optional<target> goal) {
  contenders_.push_back(std::move(rival));
  goals_.push_back(goal);
}

result<> race::add_peer(const std::string& name, std::optional<target> goal) {
  const program argv = SPACE_TRY(bed_.peer(name));
  if (!argv.empty()) add(whole_process(name, argv), goal);
  return {};
}

result<> race::run(const std::string& work, const schedule& plan, uint64_t bytes_per_sample) {
  const std::vector<measurement> records = SPACE_TRY(take_turns(contenders_, plan));
  for (size_t rival = 0; rival < goals_.size(); ++rival) {
    print_comparison(work, records.front(), records[rival + 1], goals_[rival], bytes_per_sample);
  }
  return {};
}

}  // namespace space::bench
