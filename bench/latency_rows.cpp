#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

/// A back-to-back turn is longer than the largest warm pool, so that it has to refill meanwhile.
result<> run_at_both_paces(const testbed& bed, race& contest, const std::string& work) {
  const int rounds = bed.is_short() ? 2 : 10;
  const seconds longest_turn = bed.is_short() ? 1s : 2s;
  SPACE_TRY(contest.run(work + ", paced", {rounds, 30, longest_turn, 25ms}));
  return contest.run(work + ", back to back", {rounds, 200, longest_turn, 0s});
}

}  // namespace

result<> exec_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  race contest(bed, {"SPACE", [&] { return time_of([&] { return run_true(node, id); }); }});
  SPACE_TRY(contest.add_peer("spawn", at_most(2)));
  SPACE_TRY(contest.add_peer("docker-exec"));
  SPACE_TRY(run_at_both_paces(bed, contest, "exec"));
  return node.remove(id);
}

result<> create_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  pool_claims claims;
  race contest(bed, create_and_first_command(node, claims));
  SPACE_TRY(contest.add_peer("spawn", at_most(3)));
  return run_at_both_paces(bed, contest, "create + first command");
}

result<> run_row(testbed& bed) {
  SPACE_TRY(bed.node());
  contender ours = whole_process("SPACE", bed.space() + program{"run", "--", "true"});
  ours.claims = claims_in_metrics;
  race contest(bed, ours);
  SPACE_TRY(contest.add_peer("bubblewrap", at_most(0.5)));
  SPACE_TRY(contest.add_peer("runc"));
  SPACE_TRY(contest.add_peer("runsc"));
  SPACE_TRY(contest.add_peer("docker-run", at_least(100)));
  return run_at_both_paces(bed, contest, "`space run -- true`");
}

result<> cold_row(testbed& bed) {
  const auto without_pool =
      SPACE_TRY(bed.another_node("cold", "warm_pool.max = 0\nmetrics.listen = \"\"\n"));
  client node = SPACE_TRY(without_pool->connect());
  pool_claims claims;
  race contest(bed, create_and_first_command(node, claims));
  SPACE_TRY(contest.add_peer("bubblewrap", at_most(1.2)));
  return run_at_both_paces(bed, contest, "create + first command, pool empty");
}

}  // namespace space::bench
