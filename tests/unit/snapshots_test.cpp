#include <algorithm>

#include "runtime/node/snapshot_catalog.hpp"
#include "runtime/node/thinning.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

pb::SnapshotRecord snapshot_of(const std::string& session, const std::string& id,
                               const std::string& parent, int64_t time,
                               pb::Snapshot::Kind kind = pb::Snapshot::ROLLING) {
  pb::SnapshotRecord record;
  record.set_tenant("ann");
  record.set_sandbox("files of " + session);
  record.mutable_facts()->set_generation(time);
  pb::Snapshot& info = *record.mutable_info();
  info.set_id(id);
  info.set_session(session);
  info.set_parent(parent);
  info.set_kind(kind);
  info.set_created_unix_ms(time);
  return record;
}

std::vector<std::string> lineage(const pb::SnapshotList& list) {
  std::vector<std::string> edges;
  for (const pb::Snapshot& each : list.snapshots())
    edges.push_back(each.parent() + '>' + each.id());
  return edges;
}

/// a - b - c in one session, and d in a branch from b.
struct family : testing::Test {
  family() {
    catalog.add(snapshot_of("trunk", "a", "", 1));
    catalog.add(snapshot_of("trunk", "b", "a", 2));
    catalog.add(snapshot_of("trunk", "c", "b", 3));
    catalog.add(snapshot_of("twig", "d", "b", 4));
  }
  snapshot_catalog catalog;
};

TEST_F(family, HistoryHasAncestorsButNoCousins) {
  EXPECT_THAT(lineage(catalog.history("ann", "twig", nullptr)), ElementsAre(">a", "a>b", "b>d"));
  EXPECT_TRUE(catalog.history("bob", "twig", nullptr).snapshots().empty());
  EXPECT_FALSE(catalog.find("bob", "a"));
}

TEST_F(family, ChildrenPassToTheirGrandparent) {
  EXPECT_EQ(catalog.common_generation("c", "d"), 2);
  catalog.hide("b");
  EXPECT_THAT(lineage(catalog.list("ann")), ElementsAre(">a", "a>c", "a>d"));
  EXPECT_EQ(catalog.erase("b").size(), 2);
  EXPECT_THAT(lineage(catalog.list("ann")), ElementsAre(">a", "a>c", "a>d"));
  EXPECT_EQ(catalog.common_generation("c", "d"), 1);
  catalog.erase("a");
  EXPECT_EQ(catalog.common_generation("c", "d"), 0);
}

TEST_F(family, TotalsFollowEveryChange) {
  pb::SnapshotRecord kept = snapshot_of("trunk", "e", "c", 5, pb::Snapshot::USER);
  kept.mutable_facts()->set_process_bytes(7);
  kept.mutable_info()->mutable_settings()->set_name(std::string(1000, 'x'));
  const auto sums = [this] {
    const snapshot_catalog::totals all = catalog.totals_of("ann");
    return std::vector{all.snapshots, all.kept, all.process_bytes, all.settings_bytes / 1000};
  };
  catalog.add(kept);
  EXPECT_THAT(sums(), ElementsAre(5, 1, 7, 1));
  EXPECT_EQ(catalog.automatic_of("trunk").size(), 3);
  EXPECT_FALSE(catalog.list("ann").snapshots(4).has_settings());
  catalog.hide("e");
  catalog.hide("e");
  EXPECT_THAT(sums(), ElementsAre(5, 0, 7, 1));
  catalog.erase("e");
  EXPECT_THAT(sums(), ElementsAre(4, 0, 0, 0));
}

TEST_F(family, TheCommonAncestorIsFoundFromEitherSideAtAnyDepth) {
  catalog.add(snapshot_of("twig", "e", "d", 5));
  catalog.add(snapshot_of("twig", "f", "e", 6));
  for (const auto& [other, generation] : {std::pair("a", 1), {"c", 2}, {"f", 6}, {"", 0}}) {
    EXPECT_EQ(catalog.common_generation("f", other), generation);
    EXPECT_EQ(catalog.common_generation(other, "f"), generation);
  }
}

TEST_F(family, TheHeadIsTheNewestOfItsFilesOrElseTheirOrigin) {
  pb::SessionRecord twig;
  twig.set_sandbox("files of twig");
  twig.set_origin("b");
  EXPECT_EQ(catalog.head_of(twig)->info().id(), "d");
  catalog.erase("d");
  EXPECT_EQ(catalog.head_of(twig)->info().id(), "b");
}

TEST(Thinning, WeeksOfWorkKeepFewSnapshotsAndNoWideGap) {
  constexpr int64_t step = 30'000;
  constexpr int64_t start = 1'700'000'000'000;
  constexpr int64_t end = start + 10 * 2880 * step;
  snapshot_catalog catalog;
  catalog.add(snapshot_of("s", "mine", "", start - 1, pb::Snapshot::USER));
  for (int64_t now = start; now <= end; now += 3 * step) {
    catalog.add(snapshot_of("s", concat(now), "", now));
    for (const std::string& id : surplus_snapshots(catalog.of_session("s"), now, 30s))
      catalog.erase(id);
  }
  const auto kept = catalog.of_session("s");
  EXPECT_LT(kept.size(), 60);
  EXPECT_EQ(kept.front()->info().id(), "mine");
  EXPECT_EQ(kept.back()->info().created_unix_ms(), end);
  for (size_t index = 1; index < kept.size(); ++index) {
    const int64_t newer = kept[index]->info().created_unix_ms();
    EXPECT_LE(newer - kept[index - 1]->info().created_unix_ms(), 2 * (end - newer) + 20 * step);
  }
}

TEST(Thinning, OnlyTheNewestUndoSnapshotsStay) {
  snapshot_catalog catalog;
  for (int time = 1; time <= 22; ++time) {
    catalog.add(snapshot_of("s", concat(time), "", time, pb::Snapshot::REPLACED));
  }
  EXPECT_THAT(surplus_snapshots(catalog.of_session("s"), 100, 30s), ElementsAre("1", "2"));
}

}  // namespace
}  // namespace space
