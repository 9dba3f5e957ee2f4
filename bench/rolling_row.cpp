#include <unistd.h>

#include <algorithm>

#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

/// Earlier builds' files stay, so that a snapshot has much to write that would otherwise wait.
constexpr int builds_kept = 8;

constexpr const char* build_script = R"(
rm -rf "$0" && mkdir -p "$0" && cd "$0" && cp -r /usr/lib/python3.* src &&
python3 -m compileall -q -f src/json src/logging && tar cf dist.tar src)";

/// A session that builds over and over, on a node of its own.
class builder {
 public:
  static result<builder> start(testbed& bed, const std::string& name, const std::string& config) {
    auto host = SPACE_TRY(bed.another_node(name, config + "metrics.listen = \"\"\n"));
    client node = SPACE_TRY(host->connect());
    const std::string id = SPACE_TRY(node.create({})).id();
    builder made(std::move(host), std::move(node), id);
    for (int slot = 0; slot < builds_kept; ++slot) SPACE_TRY(made.build(slot));
    return made;
  }

  result<> keep_building(seconds length) {
    ::sync();  // The other builder's write-back is not ours.
    const int64_t began_unix_ms = unix_ms_now();
    const auto start = clock::now();
    for (; clock::now() - start < length; ++builds_) SPACE_TRY(build(builds_ % builds_kept));
    time_ += clock::now() - start;
    const pb::SnapshotList history = SPACE_TRY(node_.snapshots(id_));
    snapshots_ += std::ranges::count_if(history.snapshots(), [&](const pb::Snapshot& snapshot) {
      return snapshot.created_unix_ms() >= began_unix_ms;
    });
    return {};
  }

  result<> stop() { return node_.remove(id_); }

  /// A median would hide the few builds that a snapshot hits.
  double mean_ms() const { return time_.count() * 1000 / builds_; }
  int64_t snapshots() const { return snapshots_; }

 private:
  builder(std::unique_ptr<test_node> host, client node, std::string id)
      : host_(std::move(host)), node_(std::move(node)), id_(std::move(id)) {}

  result<> build(int slot) {
    return run_in(node_, id_, {"/bin/sh", "-c", build_script, concat("/build/", slot)});
  }

  std::unique_ptr<test_node> host_;
  client node_;
  std::string id_;
  int builds_ = 0;
  seconds time_{};
  int64_t snapshots_ = 0;
};

}  // namespace

result<> rolling_row(testbed& bed) {
  const seconds interval = bed.is_short() ? 3s : default_snapshot_interval;
  builder on = SPACE_TRY(
      builder::start(bed, "rolling-on", bed.is_short() ? "snapshots.interval = \"3s\"\n" : ""));
  builder off = SPACE_TRY(builder::start(bed, "rolling-off", "snapshots.interval = \"0\"\n"));

  // In shorter turns, one side's snapshot would fall into the other's time. This order cancels a
  // steady drift.
  SPACE_TRY(off.keep_building(interval));
  SPACE_TRY(on.keep_building(2 * interval));
  SPACE_TRY(on.stop());
  SPACE_TRY(off.keep_building(interval));
  if (on.snapshots() == 0 || off.snapshots() != 0) {
    return fail(code::INTERNAL, on.snapshots(), " rolling snapshots when on, and ", off.snapshots(),
                " when off");
  }
  print_line({.work = concat("a write-heavy build, across ", on.snapshots(), " rolling snapshots"),
              .ours = {rounded(on.mean_ms()) + " ms (mean)"},
              .peer = "with them off",
              .theirs = {rounded(off.mean_ms()) + " ms (mean)"},
              .score = (on.mean_ms() / off.mean_ms() - 1) * 100,
              .unit = "% slower",
              .goal = at_most(3)});
  return {};
}

}  // namespace space::bench
