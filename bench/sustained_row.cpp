#include <algorithm>
#include <future>
#include <thread>

#include "bench/report.hpp"
#include "bench/rows.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

struct tally {
  uint64_t cycles = 0;
  pool_claims claims;
  seconds time{};

  double rate() const { return static_cast<double>(cycles) / time.count(); }

  tally& operator+=(const tally& more) {
    cycles += more.cycles;
    claims.hits += more.claims.hits;
    claims.total += more.claims.total;
    time += more.time;
    return *this;
  }
};

using cycle = std::function<result<>(pool_claims&)>;

/// Repeats `once` on every core.
result<tally> keep_busy(seconds length, const cycle& once) {
  const auto start = clock::now();
  auto work = [&]() -> result<tally> {
    tally done;
    for (; clock::now() - start < length; ++done.cycles) SPACE_TRY(once(done.claims));
    return done;
  };
  std::vector<std::future<result<tally>>> workers(
      std::max(1U, std::thread::hardware_concurrency()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  tally total;
  for (auto& worker : workers) total += SPACE_TRY(worker.get());
  total.time = clock::now() - start;
  return total;
}

result<tally> keep_node_busy(const test_node& node, pb::Lifetime lifetime, seconds length) {
  SPACE_TRY(node.wait_for_clean_up());
  tally total = SPACE_TRY(keep_busy(length, [&](pool_claims& claims) -> result<> {
    client api = SPACE_TRY(node.connect());
    return api.remove(SPACE_TRY(create_and_run(api, lifetime, claims)));
  }));
  total.time += SPACE_TRY(time_of([&node] { return node.wait_for_clean_up(); }));
  return total;
}

struct rival {
  std::string name;
  target goal;
  program argv;
  tally total;

  result<> keep_busy_for(seconds length) {
    total += SPACE_TRY(keep_busy(length, [this](pool_claims&) { return run(argv); }));
    return {};
  }
};

void print_rates(const std::string& work, const tally& ours, const std::vector<rival>& rivals) {
  for (const rival& peer : rivals) {
    print_line({.work = work,
                .ours = {rounded(ours.rate()) + "/s"},
                .claims = ours.claims,
                .peer = peer.name,
                .theirs = {rounded(peer.total.rate()) + "/s"},
                .score = ours.rate() / peer.total.rate(),
                .unit = times_the_speed,
                .goal = peer.goal});
  }
}

}  // namespace

result<> sustained_row(testbed& bed) {
  const seconds length = bed.is_short() ? 4s : 30s;
  const test_node& node = *SPACE_TRY(bed.node());
  std::vector<rival> rivals{{"bubblewrap", at_least(0.8)}, {"docker-run", at_least(30)}};
  for (rival& peer : rivals) peer.argv = SPACE_TRY(bed.peer(peer.name));
  std::erase_if(rivals, [](const rival& peer) { return peer.argv.empty(); });

  // SPACE's stretches must be unbroken, so the peers get half their time before and half after.
  SPACE_TRY(node.wait_for_clean_up());
  for (rival& peer : rivals) SPACE_TRY(peer.keep_busy_for(length / 2));
  const tally runs = SPACE_TRY(keep_node_busy(node, pb::WITH_CLIENT, length));
  const tally created = SPACE_TRY(keep_node_busy(node, pb::UNTIL_REMOVED, length));
  for (rival& peer : rivals) SPACE_TRY(peer.keep_busy_for(length / 2));

  print_rates("sustained, as `run`", runs, rivals);
  print_rates("sustained, as `create`", created, rivals);
  return {};
}

}  // namespace space::bench
