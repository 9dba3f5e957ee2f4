// Three nodes with default settings, PostgreSQL and SeaweedFS, all on this host's loopback.
#include <sys/wait.h>

#include <csignal>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

constexpr const char* bucket_url = "http://127.0.0.1:8333/bench";
constexpr int first_actor_port = 7400;
constexpr int first_metrics_port = 7500;

std::string member_name(int number) { return concat("member", number); }

class local_cluster {
 public:
  explicit local_cluster(testbed& bed) : bed_(bed) {}
  local_cluster(const local_cluster&) = delete;
  local_cluster& operator=(const local_cluster&) = delete;

  ~local_cluster() {
    for (auto& node : nodes) node.reset();
    for (const auto& [server, ending] : servers_) {
      ::kill(server, ending);
      ::waitpid(server, nullptr, 0);
    }
  }

  result<> start() {
    if (!run({"/bin/sh", "-c", "command -v weed"}))
      return fail(code::UNSUPPORTED, "it needs SeaweedFS, which bench/run fetches with micromamba");
    SPACE_TRY(serve("postgresql", SIGINT));
    SPACE_TRY(serve("s3", SIGKILL));
    SPACE_TRY(wait_until("the servers answer", [&]() -> result<bool> {
      const std::string log = SPACE_TRY(os::read_file(AT_FDCWD, bed_.path("postgresql.log")));
      return log.find("ready to accept") != std::string::npos &&
             run({"/usr/bin/curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user",
                  "space:only-for-tests", "-Hx-amz-content-sha256: UNSIGNED-PAYLOAD", "-XPUT",
                  bucket_url});
    }));
    const program admin{bed_.binaries() + "/space-admin", "cluster"};
    const std::string authority = bed_.path("cluster-authority");
    SPACE_TRY(run(admin + program{"init", authority}));
    for (int number = 0; number < std::ssize(nodes); ++number) {
      SPACE_TRY(
          run(admin + program{"issue", authority, "node", member_name(number), identity(number)}));
      SPACE_TRY(start_node(number, number == 0));
    }
    return {};
  }

  result<> start_node(int number, bool imports_template) {
    const std::string config =
        concat("metrics.listen = '127.0.0.1:", first_metrics_port + number, "'\n[cluster]\n",
               "database = 'postgresql://space:only-for-tests@127.0.0.1/postgres'\n",
               "access_key = 'space'\nsecret_key = 'only-for-tests'\nbucket = '", bucket_url, "'\n",
               "identity = '", identity(number),
               "'\naddress = '127.0.0.1:", first_actor_port + number, "'\n");
    nodes.at(number) = SPACE_TRY(bed_.another_node(member_name(number), config, imports_template));
    return {};
  }

  /// With its first command run, and so its template fetched.
  result<std::string> create_on(int number) {
    client api = SPACE_TRY(nodes.at(number)->connect());
    pb::CreateSession request;
    request.set_node(member_name(number));
    std::string id = SPACE_TRY(api.create(request)).id();
    SPACE_TRY(run_true(api, id));
    return id;
  }

  std::array<std::unique_ptr<test_node>, 3> nodes;  // The first is the leader.

 private:
  std::string identity(int number) const { return bed_.path(member_name(number) + "-identity"); }

  result<> serve(const std::string& kind, int ending) {
    const auto log =
        SPACE_TRY(os::open_at(AT_FDCWD, bed_.path(kind + ".log"), O_WRONLY | O_CREAT, 0644));
    const program argv{bed_.script("../tests/cluster/serve"), kind, bed_.path(kind), "127.0.0.1"};
    servers_.emplace_back(SPACE_TRY(spawn(argv, -1, log.get())), ending);
    return {};
  }

  testbed& bed_;
  std::vector<std::pair<pid_t, int>> servers_;
};

result<> time_a_hop(local_cluster& three, const schedule& plan) {
  const std::string id = SPACE_TRY(three.create_on(1));
  client near = SPACE_TRY(three.nodes[1]->connect());
  client far = SPACE_TRY(three.nodes[2]->connect());
  const auto through = [&](const char* name, client& api) {
    return contender{name, [&api, &id] { return time_of([&] { return run_true(api, id); }); }};
  };
  const auto times =
      SPACE_TRY(take_turns({through("SPACE", far), through("its own node", near)}, plan));
  const std::string work = "exec through another node";
  print_comparison(work, times[0], times[1], {});
  const seconds added = times[0].percentile(50) - times[1].percentile(50);
  print_amount(work, added.count() * 1000, " ms more", at_most(0.5));
  return near.remove(id);
}

result<> time_creation(testbed& bed, local_cluster& three, const schedule& plan) {
  client single = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  client member = SPACE_TRY(three.nodes[1]->connect());
  for (const int number : {0, 2}) SPACE_TRY(member.remove(SPACE_TRY(three.create_on(number))));
  pool_claims ours;
  pool_claims theirs;
  race contest(bed, create_and_first_command(member, ours));
  contender alone = create_and_first_command(single, theirs);
  alone.name = "a single node";
  contest.add(alone, at_most(3));
  return contest.run("create + first command in a cluster, paced", plan);
}

result<> weigh_an_upload(local_cluster& three, uint64_t bytes) {
  const std::string id = SPACE_TRY(three.create_on(1));
  client api = SPACE_TRY(three.nodes[1]->connect());
  const auto sent = [] {
    return metric_at(first_metrics_port + 1, R"(space_bucket_bytes_total{direction="up"})");
  };
  SPACE_TRY(run_in(api, id, write_random("/large", bytes)));
  SPACE_TRY(take_snapshot(api, id));
  const uint64_t before = SPACE_TRY(sent());
  SPACE_TRY(run_in(api, id, write_random("/large", mebibyte) + program{"seek=33", "conv=notrunc"}));
  SPACE_TRY(take_snapshot(api, id));
  print_amount(concat("upload after a 1 MiB change to a ", format_size(bytes), " session"),
               static_cast<double>(SPACE_TRY(sent()) - before) / mebibyte, " MiB", at_most(2));
  return api.remove(id);
}

result<> time_a_loss(local_cluster& three) {
  const std::string id = SPACE_TRY(three.create_on(0));
  client api = SPACE_TRY(three.nodes[1]->connect());
  SPACE_TRY(run_in(api, id, write_random("/work", 16 * mebibyte)));
  SPACE_TRY(take_snapshot(api, id));
  const seconds taken = SPACE_TRY(time_of([&]() -> result<> {
    three.nodes[0]->kill();
    if (run_true(api, id)) return fail(code::INTERNAL, "the session moved and did not say so");
    return run_in(api, id, {"/bin/test", "-s", "/work"});
  }));
  print_amount("a session of the killed leader answers again", taken.count(), " s", at_most(10));
  return three.start_node(0, false);  // To clear away its sandboxes.
}

}  // namespace

result<> cluster_row(testbed& bed) {
  local_cluster three(bed);
  SPACE_TRY(three.start());
  const schedule plan{bed.is_short() ? 1 : 3, 25, 1s, 15ms};
  SPACE_TRY(time_a_hop(three, plan));
  SPACE_TRY(time_creation(bed, three, plan));
  SPACE_TRY(time_a_loss(three));
  return weigh_an_upload(three, bed.is_short() ? 64 * mebibyte : gibibyte);
}

}  // namespace space::bench
