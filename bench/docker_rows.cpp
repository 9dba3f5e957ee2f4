// The Docker backend beside Docker's own client, on one engine.
#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/os/text.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

/// So that the engine's work for one sample does not run beside the next, whoever's that is.
result<> wait_for_engine(testbed& bed, const test_node& node) {
  constexpr size_t containers_at_rest = 2;  // The peers' own, and the warm one.
  const program list = SPACE_TRY(bed.peer("docker")) + program{"ps", "--all", "--quiet"};
  return wait_until("the pool has refilled", [&]() -> result<bool> {
    const std::string listed = SPACE_TRY(output_of(list));
    return split(listed, "\n").size() == containers_at_rest &&
           SPACE_TRY(has_warm_sandbox(bed, node));
  });
}

result<> time_commands(testbed& bed, client& api) {
  const std::string id = SPACE_TRY(api.create({})).id();
  race contest(bed, {"SPACE", [&] { return time_of([&] { return run_true(api, id); }); }});
  SPACE_TRY(contest.add_peer("docker-exec", at_least(30)));
  SPACE_TRY(contest.run("exec on Docker", {bed.is_short() ? 2 : 6, 30, 1s, 25ms}));
  return api.remove(id);
}

result<> time_creations(testbed& bed, const test_node& node, client& api) {
  pool_claims claims;
  auto sample = [&]() -> result<seconds> {
    const auto start = clock::now();
    const std::string id = SPACE_TRY(create_and_run(api, pb::UNTIL_REMOVED, claims));
    const seconds taken = clock::now() - start;
    SPACE_TRY(api.remove(id));
    SPACE_TRY(wait_for_engine(bed, node));
    return taken;
  };
  SPACE_TRY(wait_for_engine(bed, node));
  race contest(bed, {"SPACE", sample, [&]() -> result<pool_claims> { return claims; }});
  SPACE_TRY(contest.add_peer("docker-run", at_least(50)));
  return contest.run("create + first command on Docker", {bed.is_short() ? 2 : 6, 10, 3s, 25ms});
}

}  // namespace

result<> docker_row(testbed& bed) {
  if (SPACE_TRY(bed.peer("docker")).empty()) return {};
  const auto node = SPACE_TRY(bed.another_node(
      "docker-node", concat("docker.only = true\ndocker.socket = '", bed.path("docker/socket"),
                            "'\nwarm_pool.min = 1\nwarm_pool.max = 1\nmetrics.listen = ''\n")));
  client api = SPACE_TRY(node->connect());
  SPACE_TRY(time_commands(bed, api));
  return time_creations(bed, *node, api);
}

}  // namespace space::bench
