// The same SQL on SQLite and on PostgreSQL.
#include <filesystem>
#include <future>

#include "runtime/cluster/registry.hpp"
#include "runtime/os/text.hpp"
#include "tests/unit/support.hpp"

namespace space::cluster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

pb::SessionRecord session_row(const std::string& id, uint64_t epoch, const std::string& name = "",
                              const std::string& tenant = "ann") {
  pb::SessionRecord record;
  record.mutable_session()->set_id(id);
  record.mutable_session()->set_name(name);
  record.set_tenant(tenant);
  record.set_sandbox("first");
  record.set_epoch(epoch);
  return record;
}

pb::SnapshotRecord snapshot_row(const std::string& id, int64_t time,
                                const std::string& sandbox = "first") {
  pb::SnapshotRecord record;
  record.mutable_info()->set_id(id);
  record.mutable_info()->set_session("s");
  record.mutable_info()->set_created_unix_ms(time);
  record.set_tenant("ann");
  record.set_sandbox(sandbox);
  return record;
}

pb::NodeRecord node_row(const std::string& name, const std::string& folder = "own") {
  pb::NodeRecord record;
  record.set_name(name);
  record.set_folder(folder);
  return record;
}

/// Each test has a file or a schema of its own.
class either_store : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "postgresql") {
      const char* server = std::getenv("SPACE_TEST_DATABASE");
      if (server == nullptr) GTEST_SKIP() << "needs a PostgreSQL URL in $SPACE_TEST_DATABASE";
      const std::string schema = "test_" + random_hex(16);
      const std::string sql = "CREATE SCHEMA " + schema;
      ASSERT_EQ(message_of(database::connect(server, "tests", {}).value()->run(sql.c_str())), "");
      url = concat(server, "?options=-csearch_path%3D", schema);
    }
    kept = std::make_unique<store>(reopen());
    rows = std::make_unique<registry>(*kept);
  }

  void TearDown() override {
    kept.reset();
    std::filesystem::remove_all(folder);
  }

  std::string file(const char* name) const {
    std::filesystem::create_directory(folder);
    return concat(folder, '/', name);
  }

  store reopen() const {
    return (url.empty() ? store::open(file("db")) : store::connect(url)).value();
  }

  result<std::unique_ptr<database>> migrate(std::span<const char* const> steps) const {
    return url.empty() ? database::open(file("other"), steps)
                       : database::connect(url, "other", steps);
  }

  uint64_t join(const std::string& name) const { return rows->join(node_row(name)).value(); }

  pb::NodeRecord seen(const std::string& name) const {
    const auto all = rows->nodes().value();
    return *std::ranges::find(all, name, &pb::NodeRecord::name);
  }

  bool renew(const std::string& name, uint64_t epoch, uint64_t beat) const {
    pb::NodeRecord own = node_row(name);
    own.set_last_epoch(epoch);
    own.set_beat(beat);
    return rows->renew(own).value();
  }

  void lose(const std::string& name) const { ASSERT_TRUE(rows->revoke(seen(name)).value()); }

  result<pb::SessionRecord> claim(const std::string& id, uint64_t epoch) const {
    return rows->claim("ann", id, epoch, [](pb::SessionRecord& record, const auto& uploaded) {
      record.set_origin(uploaded.info().id());
      record.set_sandbox("claimed");
    });
  }

  const std::string folder = testing::TempDir() + "space-" + random_hex(8);
  std::string url;
  std::unique_ptr<store> kept;
  std::unique_ptr<registry> rows;
};

INSTANTIATE_TEST_SUITE_P(Store, either_store, testing::Values("sqlite", "postgresql"),
                         [](const auto& each) { return each.param; });

TEST_P(either_store, KeepsAnyBytes) {
  const std::string odd("'; DROP TABLE records; --?\0\xff", 28);
  pb::SessionRecord record = session_row("a'?", 0, "", odd.substr(0, 27));
  record.set_program(odd + std::string(3 << 20, 'x'));
  ASSERT_EQ(message_of(kept->put(record)), "");
  ASSERT_TRUE(kept->put_record(odd, odd, "replaced"));
  ASSERT_TRUE(kept->put_record(odd, odd, odd));
  ASSERT_TRUE(kept->put_record(odd, "", ""));
  rows.reset();
  kept.reset();
  store again = reopen();
  EXPECT_TRUE(again.sessions()->at(0).SerializeAsString() == record.SerializeAsString());
  EXPECT_THAT(again.records(odd).value(), testing::UnorderedElementsAre(odd, ""));
  ASSERT_TRUE(again.remove_record(odd, ""));
  EXPECT_THAT(again.records(odd).value(), ElementsAre(odd));
  ASSERT_TRUE(again.remove_session("a'?"));
  EXPECT_FALSE(again.session("a'?").value());
}

TEST_P(either_store, MigratesWholeOrNotAtAllAndRefusesANewerFormat) {
  const std::array steps{"CREATE TABLE t (a BLOB PRIMARY KEY) WITHOUT ROWID;",
                         "CREATE TABLE u (a BLOB);"};
  const std::array broken{steps[0], "CREATE TABLE u (a BLOB); NOT SQL;"};
  ASSERT_EQ(message_of(migrate(std::span(steps).first(1))), "");
  EXPECT_FALSE(migrate(broken));
  for (int again = 0; again < 2; ++again)
    EXPECT_THAT(migrate(steps).value()->run("SELECT count(*) FROM u").value(), ElementsAre("0"));
  EXPECT_THAT(message_of(migrate(std::span(steps).first(1))), HasSubstr("newer spaced"));
}

TEST_P(either_store, ANameIsATenantsOnceAndABatchIsWholeOrAbsent) {
  ASSERT_TRUE(kept->put_all(std::vector{session_row("1", 0, "work"), session_row("2", 0),
                                        session_row("3", 0), session_row("4", 0, "work", "bob")}));
  const auto refused = kept->put_all(std::vector{session_row("5", 0), session_row("6", 0, "Work")});
  EXPECT_THAT(message_of(refused), HasSubstr("already exists"));
  EXPECT_EQ(rows->count_sessions("ann").value(), 3);
  EXPECT_EQ(rows->count_by_tenant()->tenants_size(), 2);
  EXPECT_EQ(rows->find_session("bob", " WORK ")->session().id(), "4");
  EXPECT_EQ(rows->find_session("bob", "1").error().code, code::NOT_FOUND);
  EXPECT_EQ(rows->find_session("ann", "").error().code, code::NOT_FOUND);
}

TEST_P(either_store, TemplatesAndSnapshotsAreReplacedAndRemoved) {
  pb::TemplateRecord named;
  named.mutable_info()->set_name("default");
  for (const char* digest : {"old", "new"}) {
    named.mutable_info()->set_digest(digest);
    ASSERT_TRUE(kept->put(named));
  }
  ASSERT_EQ(kept->templates()->size(), 1);
  EXPECT_EQ(kept->templates()->at(0).info().digest(), "new");
  const std::string revision = kept->revision().value();
  ASSERT_TRUE(kept->remove_template("", "default"));
  EXPECT_THAT(kept->templates().value(), IsEmpty());
  EXPECT_EQ(kept->revision().value() != revision, kept->sql().is_shared());

  pb::SnapshotRecord child = snapshot_row("child", 2);
  ASSERT_TRUE(kept->put(snapshot_row("parent", 1)));
  ASSERT_TRUE(kept->put(child));
  EXPECT_EQ(rows->count_kept("ann").value(), 2);
  ASSERT_TRUE(rows->hide("parent"));
  EXPECT_EQ(rows->count_kept("ann").value(), 1);
  EXPECT_FALSE(rows->find_snapshot("ann", "parent"));
  EXPECT_FALSE(rows->find_snapshot("bob", "child"));
  child.mutable_info()->set_parent("grandparent");
  ASSERT_TRUE(kept->remove_snapshot("parent", {child}));
  ASSERT_EQ(kept->snapshots()->size(), 1);
  EXPECT_EQ(rows->find_snapshot("ann", "Child")->info().parent(), "grandparent");
}

TEST_P(either_store, EachGrantHasAHigherEpochAndABeatSavesALease) {
  const uint64_t first = join("a");
  EXPECT_EQ(join("a"), first);
  EXPECT_EQ(rows->join(node_row("a", "another folder")).error().code, code::EXISTS);
  const pb::NodeRecord before_the_beat = seen("a");
  EXPECT_TRUE(renew("a", first, 1));
  EXPECT_FALSE(rows->revoke(before_the_beat).value());
  EXPECT_FALSE(rows->forget("a"));
  lose("a");
  EXPECT_FALSE(renew("a", first, 2));
  const uint64_t second = join("a");
  EXPECT_GT(second, first);
  EXPECT_FALSE(renew("a", first, 3));
  lose("a");
  ASSERT_TRUE(rows->forget("a"));
  EXPECT_GT(join("a"), second);
}

TEST_P(either_store, AStaleOwnerWritesNothing) {
  const uint64_t stale = join("a");
  const uint64_t next = join("b");
  ASSERT_TRUE(kept->put(session_row("s", stale)));
  ASSERT_TRUE(rows->publish(snapshot_row("uploaded", 1), stale));
  EXPECT_FALSE(claim("s", next));
  EXPECT_FALSE(kept->put(session_row("s", next)));

  lose("a");
  EXPECT_FALSE(kept->put(session_row("s", stale)));
  EXPECT_FALSE(kept->put(session_row("new", stale)));
  EXPECT_FALSE(rows->publish(snapshot_row("late", 2), stale));
  EXPECT_EQ(claim("s", next)->origin(), "uploaded");

  for (const uint64_t epoch : {stale, join("a")}) {
    EXPECT_FALSE(kept->put(session_row("s", epoch)));
    EXPECT_FALSE(claim("s", epoch));
    EXPECT_FALSE(rows->publish(snapshot_row("late", 2), epoch));
    EXPECT_FALSE(kept->remove_session("s", epoch));
    EXPECT_TRUE(rows->release("s", epoch));
  }
  EXPECT_EQ(kept->sessions(next)->at(0).sandbox(), "claimed");
  EXPECT_FALSE(rows->snapshot("late").value());
  EXPECT_TRUE(kept->remove_session("s", next));
}

TEST_P(either_store, OnlyTheSameFolderGetsBackWhatNobodyClaimed) {
  const uint64_t old = join("a");
  ASSERT_TRUE(kept->put_all(std::vector{session_row("taken", old), session_row("left", old)}));
  lose("a");
  ASSERT_TRUE(claim("taken", join("b")));
  const auto returned = kept->sessions(join("a")).value();
  ASSERT_EQ(returned.size(), 1);
  EXPECT_EQ(returned[0].session().id(), "left");
  lose("a");
  EXPECT_THAT(kept->sessions(rows->join(node_row("a", "new folder")).value()).value(), IsEmpty());
}

TEST_P(either_store, OfNodesThatClaimAtOnceOneWins) {
  std::vector<uint64_t> epochs;
  for (const char* name : {"a", "b", "c", "d"}) epochs.push_back(join(name));
  ASSERT_TRUE(kept->put(session_row("s", epochs[0])));
  for (uint64_t owner = epochs[0], round = 0; round < 20; ++round) {
    ASSERT_TRUE(rows->release("s", owner));
    std::vector<std::future<result<pb::SessionRecord>>> claims;
    claims.reserve(epochs.size());
    for (const uint64_t epoch : epochs)
      claims.push_back(std::async(std::launch::async, [this, epoch] { return claim("s", epoch); }));
    std::vector<uint64_t> winners;
    for (auto& each : claims) {
      if (const auto won = each.get()) winners.push_back(won->epoch());
    }
    owner = kept->session("s")->value().epoch();
    ASSERT_THAT(winners, ElementsAre(owner));
  }
}

TEST_P(either_store, ALateUploadDoesNotBecomeWhatASessionResumesFrom) {
  const uint64_t epoch = join("a");
  pb::SessionRecord record = session_row("s", epoch);
  ASSERT_TRUE(kept->put(record));
  ASSERT_TRUE(rows->publish(snapshot_row("one", 1), epoch));
  EXPECT_EQ(rows->publish(snapshot_row("three", 3), epoch)->info().parent(), "one");
  EXPECT_EQ(rows->publish(snapshot_row("two", 2), epoch)->info().parent(), "one");
  ASSERT_TRUE(kept->put(record));
  EXPECT_EQ(rows->last_uploaded("s").value(), "three");

  record.set_sandbox("rolled back");
  record.set_origin("one");
  ASSERT_TRUE(kept->put(record));
  ASSERT_TRUE(rows->publish(snapshot_row("four", 4), epoch));
  EXPECT_EQ(rows->last_uploaded("s").value(), "one");
}

}  // namespace
}  // namespace space::cluster
