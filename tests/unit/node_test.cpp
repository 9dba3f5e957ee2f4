#include <filesystem>

#include "runtime/node/cpu_sharing.hpp"
#include "runtime/node/memory_policy.hpp"
#include "runtime/node/pool_demand.hpp"
#include "runtime/node/session_directory.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/session_states.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/store/store.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

TEST(CpuSharing, ATenantsSandboxesTogetherWeighAsMuchAsOne) {
  using times = std::vector<uint64_t>;
  EXPECT_EQ(fair_weight(times{0, 0}), 100);
  EXPECT_EQ(fair_weight(times{250'000}), 100);
  EXPECT_EQ(fair_weight(times(4, 250'000)), 25);
  EXPECT_EQ(fair_weight(times(1000, 500)), 1);
}

TEST(CpuSharing, SandboxesThatHardlyRunTakeLittleFromOneThatWorks) {
  std::vector<uint64_t> used(50, 100);
  used.push_back(250'000);
  EXPECT_GT(fair_weight(used), 95);
}

TEST(Units, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"512m", "512M", "512MiB", " 512 mb\r\n", "0.5G", "524288k"}) {
    EXPECT_EQ(parse_size(text).value_or(0), 512 * mebibyte) << text;
  }
  EXPECT_THAT(message_of(parse_size("512")), HasSubstr("needs a unit"));
  for (const char* text : {"", "M", "-1G", "1,5G", "1.2.3G", "5 Gigs", "99999T", "nan"}) {
    EXPECT_FALSE(parse_size(text)) << text;
  }
  EXPECT_EQ(format_size(1536 * mebibyte), "1.5 GiB");
}

TEST(Units, DurationsAreReadAsPeopleTypeThem) {
  for (const char* text : {"90s", "90", "1.5m", "1M30S", "1 min 30 sec\n", "90000ms"}) {
    EXPECT_EQ(parse_duration(text).value_or(0s), 90s) << text;
  }
  EXPECT_EQ(parse_duration("0.0001s").value(), 1ms);
  for (const char* text : {"", "-5s", "1h30", "soon", "inf", "999999d"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
  EXPECT_EQ(format_duration(90min), "1h 30m");
}

TEST(Text, ControlCharactersAndBadUtf8StayText) {
  EXPECT_EQ(printable("é\x1b[2J\xff\xc2\x9b\n"), R"(é\x1b[2J\xff\xc2\x9b\x0a)");
}

TEST(Config, TheExampleFileShowsTheDefaults) {
  const std::string path = "config/spaced.toml";  // ctest starts us in the repository.
  const config read = parse_config(os::read_file(AT_FDCWD, path).value(), "example").value();
  const auto values = [](const config& of) {
    return std::tuple(of.access_users, of.access_group, of.log_level,
                      of.metrics_listen.value_or(endpoint()).port, of.admin_listen.host,
                      of.node_name, of.node_memory, of.memory_ceiling, of.disk, of.processes,
                      of.sessions, of.template_size, of.warm_min, of.warm_max, of.headroom,
                      of.first_id, of.cgroup, of.snapshots, of.snapshot_interval, of.idle_time,
                      of.criu, of.guest_image, of.firecracker, of.jailer, of.emulate,
                      of.machine_patience, of.docker_socket, of.only_docker);
  };
  EXPECT_EQ(values(read), values(config()));
}

TEST(Config, AnErrorNamesTheLineTheKeyAndTheCause) {
  EXPECT_THAT(message_of(parse_config("[limits]\n\ndisk = 10", "f")),
              HasSubstr("f:3: limits.disk: the size '10' needs a unit"));
  EXPECT_THAT(message_of(parse_config("[limits]\ndisc = '1G'", "f")),
              HasSubstr("f:2: limits.disc: unknown key; there are: limits.disk"));
  EXPECT_THAT(message_of(parse_config("[limits\n", "f")), HasSubstr("f:1: "));
}

TEST(Config, CaseSpacesAndCrlfDoNotMatter) {
  const config read =
      parse_config("\xef\xbb\xbf[Limits]\r\nDisk = ' 2 gb '\r\nmemory = 'AUTO'\r\n", "f").value();
  EXPECT_EQ(read.disk, 2 * gibibyte);
}

struct planning : testing::Test {
  planning() { node.fit_to_host(8 * gibibyte, "host"); }
  result<pb::Session> plan() const { return plan_session(request, base, node); }

  config node;
  pb::Template base;
  pb::CreateSession request;
};

TEST_F(planning, AutoMemoryMayGrowToTheCeilingAndNothingMayAskForMore) {
  EXPECT_EQ(plan()->limits().memory_bytes(), 4 * gibibyte);
  EXPECT_TRUE(plan()->auto_memory());
  request.mutable_limits()->set_memory_bytes(4 * gibibyte);
  EXPECT_FALSE(plan()->auto_memory());
  request.mutable_limits()->set_memory_bytes(4 * gibibyte + 1);
  EXPECT_THAT(message_of(plan()), HasSubstr("ceiling of 4 GiB"));
}

TEST_F(planning, TheSessionsDefaultsGoOverTheTemplates) {
  base.mutable_defaults()->add_env("A=template");
  base.mutable_defaults()->set_workdir("/app");
  base.mutable_defaults()->set_user("app");
  request.mutable_defaults()->add_env("A=session");
  request.mutable_defaults()->set_workdir("src");
  const pb::Defaults defaults = plan()->defaults();
  EXPECT_THAT(defaults.env(), testing::ElementsAre("A=template", "A=session"));
  EXPECT_EQ(defaults.workdir(), "/app/src");
  EXPECT_EQ(defaults.user(), "app");
}

TEST_F(planning, ANameCannotPassForAnIdOrAPath) {
  for (const char* name : {"0123456789ab", "a/b", "a:b", "-a", " ", "\xff"}) {
    request.set_name(name);
    EXPECT_FALSE(plan()) << name;
  }
  request.set_name(" Build-1\n");
  EXPECT_EQ(plan()->name(), "Build-1");
}

pb::SessionRecord record_of(const std::string& tenant, const std::string& id,
                            const std::string& name) {
  pb::SessionRecord record;
  record.set_tenant(tenant);
  record.mutable_session()->set_id(id);
  record.mutable_session()->set_name(name);
  return record;
}

TEST(Directory, ATenantFindsOnlyItsOwn) {
  session_directory sessions;
  ASSERT_TRUE(sessions.add(record_of("ann", "a1", "Work"), false));
  ASSERT_TRUE(sessions.add(record_of("bob", "b1", "work"), false));
  EXPECT_FALSE(sessions.add(record_of("bob", "b2", "WORK"), false));
  EXPECT_EQ(sessions.find("ann", " work\r\n").value(), "a1");
  EXPECT_EQ(sessions.find("ann", "b1").error().code, code::NOT_FOUND);
  EXPECT_EQ(sessions.list("bob", {}).sessions_size(), 1);
}

TEST(States, ACommandWakesASuspendedSessionButNotAPausedOne) {
  EXPECT_EQ(state_after(pb::RUNNING, session_event::sandbox_lost).value(), pb::SUSPENDED);
  EXPECT_EQ(state_after(pb::SUSPENDED, session_event::command).value(), pb::RUNNING);
  EXPECT_THAT(message_of(state_after(pb::PAUSED, session_event::command)), HasSubstr("resume"));
}

TEST(PoolDemand, GrowsWithMissesAndFallsBackWhenIdle) {
  for (const bool pinned : {true, false}) {
    pool_demand demand(2, 16, pinned);
    for (int miss = 0; miss < 10; ++miss) demand.note_claim(0);
    demand.end_period();
    EXPECT_EQ(demand.target(), 16);
    for (int period = 0; period < 5; ++period) demand.end_period();
    EXPECT_EQ(demand.target(), 2);
    for (int period = 0; period < 60; ++period) demand.end_period();
    EXPECT_EQ(demand.target(), pinned ? 2 : 0);
  }
}

TEST(MemoryPolicy, FreezesTheFastestGrowerAndNotTheLargest) {
  constexpr uint64_t plenty = 64 * gibibyte;
  memory_policy policy(1000 * mebibyte);
  EXPECT_FALSE(policy.on_reading(plenty, 700 * mebibyte,
                                 {{"large", 600 * mebibyte}, {"fast", 100 * mebibyte}}, {}));
  const auto frozen = policy.on_reading(plenty, 950 * mebibyte,
                                        {{"large", 610 * mebibyte}, {"fast", 340 * mebibyte}}, {});
  EXPECT_TRUE(frozen && frozen->session == "fast" && frozen->frozen);
  EXPECT_THAT(message_of(policy.admit("new", "work", gibibyte, {})), HasSubstr("short of memory"));

  const auto thawed = policy.on_reading(plenty, 340 * mebibyte, {}, {});
  EXPECT_TRUE(thawed && thawed->session == "fast" && !thawed->frozen);
  EXPECT_TRUE(policy.admit("new", "work", gibibyte, {}));
}

TEST(MemoryPolicy, MeasuresEachSessionOnlyWhileTheirUseMovesOrRoomIsShort) {
  constexpr uint64_t plenty = 64 * gibibyte;
  memory_policy policy(1000 * mebibyte);
  EXPECT_FALSE(policy.wants_sizes(plenty, 400 * mebibyte));
  EXPECT_TRUE(policy.wants_sizes(plenty, 700 * mebibyte));
  policy.on_reading(plenty, 700 * mebibyte, {{"large", 600 * mebibyte}, {"fast", 100 * mebibyte}},
                    {});
  EXPECT_FALSE(policy.wants_sizes(plenty, 701 * mebibyte));
  policy.on_reading(plenty, 701 * mebibyte, {}, {});
  EXPECT_TRUE(policy.wants_sizes(plenty, 720 * mebibyte));
  EXPECT_TRUE(policy.wants_sizes(50 * mebibyte, 700 * mebibyte));
  const auto frozen = policy.on_reading(plenty, 950 * mebibyte,
                                        {{"large", 600 * mebibyte}, {"fast", 350 * mebibyte}}, {});
  EXPECT_TRUE(frozen && frozen->session == "fast");
}

TEST(MemoryPolicy, SessionsThatWaitForEachOtherAreLetThroughOneByOne) {
  memory_policy policy(1000 * mebibyte);
  const auto read = [&](uint64_t first, uint64_t second, std::chrono::seconds time) {
    const auto change = policy.on_reading(gibibyte, (first + second) * mebibyte,
                                          {{"a", first * mebibyte}, {"b", second * mebibyte}},
                                          memory_policy::time_point(time));
    return change ? concat(change->frozen ? "freeze " : "thaw ", change->session) : "";
  };
  EXPECT_EQ(read(460, 450, 0s), "freeze a");
  EXPECT_EQ(read(460, 470, 1s), "freeze b");
  EXPECT_EQ(read(460, 470, 20s), "");
  EXPECT_EQ(read(460, 470, 40s), "thaw a");
  EXPECT_EQ(read(490, 470, 41s), "");
  EXPECT_EQ(read(0, 470, 42s), "thaw b");
}

TEST(MemoryPolicy, APastPeakReservesOnlyForAWhileAndNeverLocksItsWorkOut) {
  memory_policy policy(1000 * mebibyte);
  policy.on_session_ended("old", "build", 10 * gibibyte);
  const memory_policy::time_point start;
  int admitted = 0;
  while (policy.admit(concat(admitted), "build", gibibyte, start)) ++admitted;
  EXPECT_THAT(admitted, testing::AllOf(testing::Gt(1), testing::Lt(40)));
  EXPECT_TRUE(policy.admit("later", "build", gibibyte, start + 1min));
}

struct stored_state : testing::Test {
  ~stored_state() override { std::filesystem::remove(path); }
  std::string path = testing::TempDir() + "space-" + random_hex(8) + ".db";
};

TEST_F(stored_state, KeepsAnyBytesAcrossAReopening) {
  pb::SessionRecord record = record_of("ann", "a1'; DROP TABLE sessions; --", "");
  record.set_program(std::string("\0\xff", 2));
  ASSERT_TRUE(store::open(path)->put(record));
  store reopened = store::open(path).value();
  EXPECT_EQ(reopened.sessions()->at(0).SerializeAsString(), record.SerializeAsString());
  ASSERT_TRUE(reopened.remove_session(record.session().id()));
  EXPECT_FALSE(reopened.session(record.session().id()).value());
}

TEST_F(stored_state, GrowsPastItsReserveAndKeepsOneAhead) {
  pb::SessionRecord record;
  record.set_program(std::string(mebibyte, 'x'));
  {
    store kept = store::open(path).value();
    for (int count = 0; count < 30; ++count) {
      record.mutable_session()->set_id(concat(count));
      ASSERT_EQ(message_of(kept.put(record)), "");
    }
  }
  EXPECT_GE(std::filesystem::file_size(path), 34 * mebibyte);
  EXPECT_EQ(store::open(path)->sessions()->size(), 30);
}

TEST_F(stored_state, MigratesWholeOrNotAtAllAndRefusesANewerFormat) {
  const std::array steps{"CREATE TABLE t (a); INSERT INTO t VALUES (1);",
                         "UPDATE t SET a = a + 1;"};
  const std::array broken{steps[0], "UPDATE t SET a = 100; NOT SQL;"};
  ASSERT_TRUE(database::open(path, std::span(steps).first(1)));
  EXPECT_FALSE(database::open(path, broken));
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(database::open(path, steps).value()->run("SELECT a FROM t").value(),
                testing::ElementsAre("2"));
  }
  EXPECT_THAT(message_of(database::open(path, std::span(steps).first(1))),
              HasSubstr("newer spaced"));
}

}  // namespace
}  // namespace space
