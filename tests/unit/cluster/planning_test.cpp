// A cluster's pure decisions, on seeded inputs. A failure names its seed.
#include <random>

#include "runtime/cluster/garbage.hpp"
#include "runtime/cluster/lease_watch.hpp"
#include "runtime/cluster/parcels.hpp"
#include "runtime/cluster/placement.hpp"
#include "tests/unit/support.hpp"

namespace space::cluster {
namespace {

using namespace std::chrono_literals;

constexpr int seeds = 500;
constexpr const char* some_digest = "sha256:0123456789abcdef0123";

class dice {
 public:
  explicit dice(int seed) : engine_(seed) {}
  uint32_t below(size_t limit) { return engine_() % limit; }
  bool one_in(uint32_t count) { return below(count) == 0; }
  std::string pick(const char* prefix, size_t limit) { return concat(prefix, below(limit)); }
  std::string perhaps(const char* prefix, size_t limit) {
    return one_in(3) ? pick(prefix, limit) : "";
  }

 private:
  std::mt19937 engine_;
};

pb::NodeRecord idle_node(const std::string& name, uint32_t cores = 1) {
  pb::NodeRecord node;
  node.set_name(name);
  node.mutable_load()->add_backends("native");
  node.mutable_load()->set_auto_backend("native");
  node.mutable_load()->set_cores(cores);
  node.mutable_load()->set_max_sessions(1000);
  return node;
}

pb::NodeRecord random_node(dice& chance, const std::string& name) {
  pb::NodeRecord node = idle_node(name, 1 + chance.below(64));
  pb::NodeLoad& load = *node.mutable_load();
  if (chance.one_in(2)) {
    load.add_backends("qemu");
    load.set_auto_backend("qemu");
  }
  load.set_sessions(chance.one_in(3) ? 990 + chance.below(11) : chance.below(1000));
  load.set_memory_bytes(100);
  load.set_used_memory_bytes(chance.below(100));
  load.set_is_short_of_memory(chance.one_in(6));
  if (chance.one_in(2)) load.add_templates(mark_of(some_digest));
  if (chance.one_in(4)) load.add_warm(mark_of(some_digest));
  if (chance.one_in(8)) node.clear_load();  // A control plane.
  return node;
}

pb::Place random_wish(dice& chance) {
  pb::Place wish;
  wish.set_count(1 + chance.below(8));
  wish.set_backend(std::array{"", "auto", "native", "qemu", "firecracker"}[chance.below(5)]);
  wish.set_isolation(chance.below(3));
  wish.set_template_digest(some_digest);
  wish.set_holder(chance.perhaps("n", 6));
  wish.set_node(chance.perhaps("n", 6));
  wish.add_unless(chance.perhaps("n", 6));
  wish.set_asker(chance.pick("n", 6));
  return wish;
}

bool is_fit(const pb::NodeRecord& node, const pb::Place& wish) {
  const pb::NodeLoad& load = node.load();
  const bool has_backend = wish.backend().empty() || wish.backend() == "auto"
                               ? wish.isolation() < 2 || load.auto_backend() == "qemu"
                               : std::ranges::count(load.backends(), wish.backend()) > 0;
  return has_backend && !load.is_short_of_memory() && node.name() != wish.unless(0) &&
         load.sessions() + wish.count() <= load.max_sessions() &&
         (wish.node().empty() || wish.node() == node.name());
}

TEST(Placement, ChoosesAFitNodeWheneverThereIsOneAndNoRivalBeatsIt) {
  int placed = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    dice chance(seed);
    std::vector<pb::NodeRecord> records;
    for (uint32_t left = chance.below(7); left > 0; --left)
      records.push_back(random_node(chance, concat("n", records.size())));
    const std::vector<candidate> nodes(records.begin(), records.end());
    const pb::Place wish = random_wish(chance);
    const auto chosen = place(nodes, wish);
    ASSERT_EQ(chosen.has_value(),
              std::ranges::any_of(records, [&](const auto& node) { return is_fit(node, wish); }));
    if (!chosen) continue;
    ++placed;
    ASSERT_TRUE(is_fit(records[*chosen], wish));
    for (const candidate& rival : nodes)
      ASSERT_EQ(place(std::array{nodes[*chosen], rival}, wish), 0);
  }
  EXPECT_GT(placed, seeds / 4);
}

TEST(Placement, FillsNodesInProportionToTheirCores) {
  std::vector<candidate> nodes;
  for (const uint32_t cores : {2, 8, 32}) nodes.emplace_back(idle_node(concat(cores), cores));
  pb::Place wish;
  wish.set_count(1);
  for (int count = 0; count < 420; ++count) ++nodes[place(nodes, wish).value()].sessions;
  for (const candidate& node : nodes) EXPECT_EQ(node.sessions, node.cores * 10);
}

TEST(Placement, PrefersTheSnapshotThenTheTemplateThenWarmthUntilTheLoadOutweighsThem) {
  std::vector<candidate> nodes;
  for (const char* name : {"bare", "asker", "template", "warm", "holder"})
    nodes.emplace_back(idle_node(name));
  nodes[2].templates = nodes[3].templates = nodes[3].warm = {mark_of(some_digest)};
  pb::Place wish;
  wish.set_count(1);
  wish.set_template_digest(some_digest);
  wish.set_holder("holder");
  wish.set_asker("asker");
  for (size_t best = nodes.size(); best-- > 0; nodes[best].sessions = 100)
    EXPECT_EQ(place(nodes, wish), best);
}

registry::everything random_cluster(dice& chance) {
  constexpr size_t many = 12;
  registry::everything all;
  for (uint64_t epoch = 0; epoch < 3; ++epoch) all.nodes.emplace_back().set_epoch(epoch);
  all.templates.emplace_back().mutable_info()->set_digest(chance.pick("t", many));
  for (uint32_t left = chance.below(4); left > 0; --left) {
    pb::SessionRecord& record = all.sessions.emplace_back();
    record.mutable_session()->set_id(concat("session", left));
    record.mutable_session()->set_template_digest(chance.pick("t", many));
    record.mutable_session()->set_start_snapshot(chance.perhaps("snap", many));
    record.set_origin(chance.perhaps("snap", many));
    record.set_saved_processes(chance.perhaps("snap", many));
    all.uploaded.push_back(chance.pick("snap", many));
  }
  for (size_t number = 0; number < many; ++number) {
    pb::SnapshotRecord& record = all.snapshots.emplace_back();
    pb::Snapshot& info = *record.mutable_info();
    info.set_id(concat("snap", number));
    info.set_session(chance.pick("session", 4));
    info.set_kind(static_cast<pb::Snapshot::Kind>(chance.below(pb::Snapshot::Kind_ARRAYSIZE)));
    info.set_created_unix_ms(chance.below(1'000'000));
    info.mutable_settings()->set_template_digest(chance.pick("t", many));
    record.set_removed(chance.one_in(3));
    for (const std::string& subject : {info.id(), processes_of(info.id()), concat("t", number)}) {
      pb::Parcel parcel;
      parcel.set_id(concat("p", all.parcels.size()));
      parcel.set_subject(subject);
      if (number > 0) parcel.set_base(chance.perhaps("p", all.parcels.size()));
      parcel.set_parts(chance.one_in(5) ? 0 : 1);
      parcel.set_epoch(parcel.parts() == 0 ? chance.below(5) : 0);
      all.parcels.push_back(parcel);
    }
  }
  return all;
}

/// Takes the leader's steps until nothing more goes.
void collect(registry::everything& all) {
  for (;;) {
    const garbage found = find_garbage(all, 1'000'000, 30s);
    if (found.to_hide.empty() && found.snapshots.empty() && found.parcels.empty()) return;
    std::erase_if(all.snapshots,
                  [&](const auto& s) { return found.snapshots.contains(s.info().id()); });
    std::erase_if(all.parcels,
                  [&](const auto& parcel) { return found.parcels.contains(parcel.id()); });
    for (pb::SnapshotRecord& record : all.snapshots) {
      if (found.to_hide.contains(record.info().id())) record.set_removed(true);
    }
  }
}

/// The snapshots and templates that a user or a session could ask for.
std::set<std::string> subjects_in_use(const registry::everything& all) {
  std::set<std::string> wanted(all.uploaded.begin(), all.uploaded.end());
  wanted.insert(all.templates[0].info().digest());
  for (const pb::SessionRecord& record : all.sessions) {
    wanted.insert({record.origin(), record.saved_processes(), record.session().start_snapshot(),
                   record.session().template_digest()});
  }
  for (const pb::SnapshotRecord& record : all.snapshots) {
    const pb::Snapshot& info = record.info();
    if (wanted.contains(info.id()) || (info.kind() == pb::Snapshot::USER && !record.removed()))
      wanted.insert({info.id(), processes_of(info.id()), info.settings().template_digest()});
  }
  return wanted;
}

TEST(Garbage, LeavesAllThatIsInUseOrOnItsWayWithEveryParcelBeneathIt) {
  for (int seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    dice chance(seed);
    const registry::everything before = random_cluster(chance);
    const std::set<std::string> wanted = subjects_in_use(before);
    registry::everything after = before;
    collect(after);
    std::set<std::string> left{""};
    for (const pb::Parcel& parcel : after.parcels) left.insert(parcel.id());
    for (const pb::SnapshotRecord& record : after.snapshots) left.insert(record.info().id());
    for (const pb::Parcel& parcel : after.parcels) ASSERT_TRUE(left.contains(parcel.base()));
    for (const pb::Parcel& parcel : before.parcels) {
      const bool is_needed = parcel.parts() > 0 ? wanted.contains(parcel.subject())
                                                : parcel.epoch() == 1 || parcel.epoch() == 2;
      ASSERT_TRUE(!is_needed || left.contains(parcel.id())) << parcel.subject();
    }
    for (const pb::SnapshotRecord& record : before.snapshots)
      ASSERT_TRUE(!wanted.contains(record.info().id()) || left.contains(record.info().id()));
  }
}

TEST(Garbage, IsEverythingOnceUsersHaveRemovedWhatTheySee) {
  for (int seed = 0; seed < seeds; ++seed) {
    dice chance(seed);
    const registry::everything full = random_cluster(chance);
    registry::everything all{.snapshots = full.snapshots, .parcels = full.parcels};
    for (pb::SnapshotRecord& record : all.snapshots) {
      if (record.info().kind() == pb::Snapshot::USER) record.set_removed(true);
    }
    collect(all);
    ASSERT_EQ(all.snapshots.size() + all.parcels.size(), 0) << "seed " << seed;
  }
}

TEST(Garbage, WaitsAnewAfterItWasNeededAgain) {
  waiting_list list;
  EXPECT_THAT(list.overdue({"a", "b"}, 0, 10), testing::IsEmpty());
  EXPECT_THAT(list.overdue({"a"}, 5, 10), testing::IsEmpty());
  EXPECT_THAT(list.overdue({"a", "b"}, 10, 10), testing::ElementsAre("a"));
  EXPECT_THAT(list.overdue({"b"}, 20, 10), testing::ElementsAre("b"));
}

TEST(LeaseWatch, NeverCallsALeaseLapsedWhileItsHolderCouldCountOnIt) {
  constexpr int64_t lease_ms = 1000;
  int lapses = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    dice chance(seed);
    lease_watch watch(lease_ms / 2);
    std::vector<pb::NodeRecord> nodes(1);
    nodes[0].set_epoch(1);
    nodes[0].set_lease_ms(lease_ms);
    for (int64_t now_ms = 0, beaten_ms = 0; now_ms < 20 * lease_ms;) {
      if (chance.one_in(12)) nodes[0].set_beat(beaten_ms = now_ms);
      now_ms += 1 + chance.below(chance.one_in(20) ? 3 * lease_ms : lease_ms / 5);
      if (watch.find_lapsed(nodes, now_ms).empty()) continue;
      ++lapses;
      ASSERT_GT(now_ms - beaten_ms, lease_ms) << "seed " << seed;
    }
  }
  EXPECT_GT(lapses, seeds);
}

}  // namespace
}  // namespace space::cluster
