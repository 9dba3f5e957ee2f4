#include <unistd.h>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

constexpr int files_per_folder = 1000;
constexpr uint64_t file_bytes = gibibyte / 100'000 + 1;

program small_change() { return write_random("/change", 4 * kibibyte); }

/// A session with a snapshot of its files, and the ways to continue from there.
class subject {
 public:
  static result<subject> create(client& node, int folders) {
    const std::string id = SPACE_TRY(node.create({})).id();
    const std::string fill =
        concat("for n in $(seq ", folders, "); do mkdir -p /data/$n && head -c ",
               files_per_folder * file_bytes, " /dev/urandom | split -a 3 -b ", file_bytes,
               " - /data/$n/ || exit; done");
    SPACE_TRY(run_in(node, id, {"/bin/sh", "-c", fill}));
    SPACE_TRY(run_in(node, id, small_change()));
    return subject(node, id, SPACE_TRY(take_snapshot(node, id)));
  }

  /// They refer to this object. Each is named for its work.
  std::vector<contender> contenders() {
    const step change = [this] { return run_in(node_, id_, small_change()); };
    const step suspend = [this] { return change_state(node_, id_, pb::SUSPENDED); };
    const step roll_back = [this] { return roll_back_and_run(); };
    return {branching("branch of a snapshot", nothing, snapshot_),
            branching("branch of a changed session", change, id_),
            after_preparing("rollback of an unchanged session", nothing, roll_back),
            after_preparing("rollback of a changed session", change, roll_back),
            after_preparing("wake", suspend, [this] { return run_true(node_, id_); })};
  }

  contender snapshotting() { return snapshot_after_writing(node_, id_); }

 private:
  subject(client& node, std::string id, std::string snapshot)
      : node_(node), id_(std::move(id)), snapshot_(std::move(snapshot)) {}

  contender branching(const char* name, const step& prepare, const std::string& source) {
    const contender timed = after_preparing(name, prepare, [this, source]() -> result<> {
      branch_ = SPACE_TRY(branch_and_run(node_, source, 1, claims_)).front();
      return {};
    });
    auto sample = [this, timed]() -> result<seconds> {
      const seconds taken = SPACE_TRY(timed.sample());
      SPACE_TRY(node_.remove(branch_));
      return taken;
    };
    return {name, sample, [this]() -> result<pool_claims> { return claims_; }};
  }

  result<> roll_back_and_run() {
    pb::Rollback request;
    request.set_session(id_);
    request.set_snapshot(snapshot_);
    SPACE_TRY(node_.rollback(request));
    return run_true(node_, id_);
  }

  client& node_;
  std::string id_;
  std::string snapshot_;
  std::string branch_;
  pool_claims claims_;
};

/// In a container of its own, since other rows leave large files in `bench`.
result<contender> commit_and_run(const program& docker) {
  SPACE_TRY(run(docker + program{"run", "--detach", "--name", "parent", "--network", "none",
                                 "--stop-signal", "KILL", "bench", "/bin/sleep", "infinity"}));
  return after_preparing(
      "docker-commit + run",
      [docker] { return run(docker + program{"exec", "parent"} + small_change()); },
      [docker]() -> result<> {
        SPACE_TRY(run(docker + program{"commit", "parent", "child"}));
        return run(docker + program{"run", "--rm", "--network", "none", "child", "/bin/true"});
      });
}

/// A snapshot whose session has gone, so that the node can be waited on to clean up.
result<std::string> lone_snapshot(client& node) {
  const std::string id = SPACE_TRY(node.create({})).id();
  SPACE_TRY(run_in(node, id, write_random("/data", 16 * mebibyte)));
  std::string snapshot = SPACE_TRY(take_snapshot(node, id));
  SPACE_TRY(node.remove(id));
  return snapshot;
}

}  // namespace

result<> branch_row(testbed& bed) {
  const test_node& host = *SPACE_TRY(bed.node());
  client node = SPACE_TRY(host.connect());
  const int folders = bed.is_short() ? 3 : 100;
  subject small = SPACE_TRY(subject::create(node, 0));
  subject large = SPACE_TRY(subject::create(node, folders));

  std::vector<contender> all = small.contenders();
  const size_t ways = all.size();
  for (contender& way : large.contenders()) all.push_back(std::move(way));
  all.push_back(small.snapshotting());
  all.push_back(large.snapshotting());
  const program docker = SPACE_TRY(bed.peer("docker"));
  if (!docker.empty()) all.push_back(SPACE_TRY(commit_and_run(docker)));
  ::sync();
  const std::vector<measurement> records = SPACE_TRY(take_turns(all, brief_turns(bed)));

  const std::string size = concat(", with ", format_size(folders * files_per_folder * file_bytes),
                                  " in ", folders * files_per_folder, " files");
  auto print_growth = [&](const std::string& work, measurement of_small, size_t of_large) {
    of_small.name = "a small session";
    print_comparison(work + size, records[of_large], of_small, at_most(1.5));
  };
  for (size_t way = 0; way < ways; ++way) {
    const std::string work = records[way].name + " + first command";
    if (!docker.empty()) print_comparison(work, records[way], records.back(), at_least(50));
    print_growth(work, records[way], ways + way);
  }
  print_growth("snapshot after writing 1 MiB", records[2 * ways], 2 * ways + 1);
  if (!docker.empty()) SPACE_TRY(run(docker + program{"rm", "--force", "parent"}));
  return host.remove_everything();
}

result<> fanout_row(testbed& bed) {
  constexpr uint32_t count = 100;
  const test_node& host = *SPACE_TRY(bed.node());
  client node = SPACE_TRY(host.connect());
  const std::string snapshot = SPACE_TRY(lone_snapshot(node));
  SPACE_TRY(host.wait_for_clean_up());

  pool_claims claims;
  double most_mebibytes_each = 0;
  auto fan_out = [&]() -> result<seconds> {
    const double before = SPACE_TRY(host.mebibytes_on_disk());
    const auto start = clock::now();
    const std::vector<std::string> ids = SPACE_TRY(branch_and_run(node, snapshot, count, claims));
    const seconds taken = clock::now() - start;
    const double each = (SPACE_TRY(host.mebibytes_on_disk()) - before) / count;
    most_mebibytes_each = std::max(most_mebibytes_each, each);
    for (const std::string& id : ids) SPACE_TRY(node.remove(id));
    SPACE_TRY(host.wait_for_clean_up());
    return taken;
  };
  race contest(bed, {"SPACE", fan_out, [&claims]() -> result<pool_claims> { return claims; }});
  const program bubblewrap = SPACE_TRY(bed.peer("bubblewrap"));
  const step start_in_a_row = [&]() -> result<> {
    for (uint32_t started = 0; started < 2 * count; ++started) SPACE_TRY(run(bubblewrap));
    return {};
  };
  if (!bubblewrap.empty()) {
    contest.add(after_preparing("200 × bubblewrap", nothing, start_in_a_row), at_most(1));
  }
  SPACE_TRY(contest.run("`branch -n 100`, all answering", {bed.is_short() ? 1 : 5, 1, seconds(1)}));
  print_amount("a branch's disk, of 100", most_mebibytes_each, " MiB", at_most(1));
  return host.remove_everything();
}

}  // namespace space::bench
