// The Docker backend beside Docker's own client, on one engine.
#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/tour.hpp"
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

/// Its rollback keeps what it replaces, as ours does.
tour tour_of_containers(const testbed& bed, const program& docker) {
  const auto each_of = [docker](std::vector<program> commands) -> step {
    return [docker, commands = std::move(commands)]() -> result<> {
      for (const program& words : commands) SPACE_TRY(run(docker + words));
      return {};
    };
  };
  const auto start = [](const char* name, const char* image) {
    return program{"run",           "--detach", "--name", name,         "--network", "none",
                   "--stop-signal", "KILL",     image,    "/bin/sleep", "infinity"};
  };
  return {
      .name = "docker",
      .begin = each_of({start("toured", "bench")}),
      .copy_in = each_of({{"cp", bed.path(tour::original), "toured:/copy"}}),
      .copy_out = each_of({{"cp", "toured:/copy", bed.path(tour::copy)}}),
      .snapshot = each_of({{"commit", "toured", "saved"}}),
      .pause_and_resume = each_of({{"pause", "toured"}, {"unpause", "toured"}}),
      .branch = each_of({start("branched", "saved"), {"exec", "branched", "/bin/true"}}),
      .roll_back = each_of({{"commit", "toured", "replaced"},
                            start("rolled-back", "saved"),
                            {"exec", "rolled-back", "/bin/true"}}),
      .remove = each_of({{"rm", "--force", "branched"}}),
      .end = each_of({{"rm", "--force", "toured", "rolled-back"}, {"rmi", "saved", "replaced"}})};
}

result<> time_operations(testbed& bed, const test_node& node, client& api) {
  const step settle = [&] { return wait_for_engine(bed, node); };
  return compare_tours(bed, "on Docker", tour_of_sessions(bed, node, api, "docker", settle),
                       tour_of_containers(bed, SPACE_TRY(bed.peer("docker"))));
}

}  // namespace

result<> docker_row(testbed& bed) {
  if (SPACE_TRY(bed.peer("docker")).empty()) return {};
  const auto node = SPACE_TRY(bed.another_node(
      "docker-node", concat("docker.only = true\ndocker.socket = '", bed.path("docker/socket"),
                            "'\nwarm_pool.min = 1\nwarm_pool.max = 1\nmetrics.listen = ''\n")));
  client api = SPACE_TRY(node->connect());
  SPACE_TRY(time_commands(bed, api));
  SPACE_TRY(time_creations(bed, *node, api));
  return time_operations(bed, *node, api);
}

}  // namespace space::bench
