#include <deque>
#include <nlohmann/json.hpp>
#include <thread>

#include "runtime/backends/backend_set.hpp"
#include "runtime/backends/docker_store.hpp"
#include "runtime/backends/machine_link.hpp"
#include "runtime/node/routing.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "tests/unit/archive_support.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

int strength_of(const std::string& backend) {
  return has_own_kernel(backend) ? 2 : backend == "native" ? 1 : 0;
}

TEST(Routing, NeverGivesLessThanWasAskedForOrThanTheFloor) {
  const std::array<backend_facts, 5> states{{{fail(code::UNSUPPORTED, "absent")},
                                             {},
                                             {{}, result<>()},
                                             {{}, fail(code::INTERNAL, "hangs")},
                                             {{}, {}, true}}};
  for (size_t world = 0; world < 625; ++world) {
    std::map<std::string, backend_facts> facts;
    for (size_t digits = world; const char* name : backend_names)
      facts[name] = states.at(std::exchange(digits, digits / 5) % 5);
    const auto facts_of = [&](const std::string& name) { return facts.at(name); };
    const auto is_candidate = [&](const std::string& name) {
      return facts[name].is_offered && !facts[name].is_emulated &&
             facts[name].works.value_or(result<>());
    };
    for (const isolation least : {isolation::any, isolation::native, isolation::microvm}) {
      const auto* best = std::ranges::find_if(backend_names, is_candidate);
      const bool has_one =
          best != backend_names.end() && strength_of(*best) >= static_cast<int>(least);
      const auto chosen = choose_backend(" Auto", {least, ""}, facts_of);
      ASSERT_EQ(chosen.value_or(route()).backend, has_one ? *best : "") << world;
      if (chosen && has_own_kernel(chosen->backend)) {
        ASSERT_EQ(chosen->needs_probe, !facts[chosen->backend].works);
      }
      for (const char* name : backend_names) {
        const auto named = choose_backend(name, {least, ""}, facts_of);
        ASSERT_TRUE(!named ||
                    (named->backend == name && strength_of(name) >= static_cast<int>(least)));
      }
    }
  }
}

TEST(Routing, TheNodesFloorIsAboveATenantsAndAKeys) {
  config node;
  EXPECT_EQ(floor_for(node, "uid:1000", false).least, isolation::any);
  EXPECT_EQ(floor_for(node, "ci", false).least, isolation::microvm);
  EXPECT_EQ(floor_for(node, "ci", true).least, isolation::any);
  node.tenants["ci"].least_isolation = isolation::microvm;
  EXPECT_EQ(floor_for(node, "ci", true).least, isolation::microvm);
  node.tenants["ci"].least_isolation = isolation::any;
  EXPECT_EQ(floor_for(node, "ci", false).least, isolation::any);
  node.least_isolation = isolation::native;
  EXPECT_EQ(floor_for(node, "ci", true).least, isolation::native);
  EXPECT_EQ(floor_for(node, "other", false).least, isolation::microvm);
}

// The real machine cannot be made to misbehave, so a socket stands in for it.
struct hostile_machine : testing::Test {
  explicit hostile_machine(std::chrono::milliseconds longest = 60s) : patience(longest) {}

  std::chrono::milliseconds patience;
  os::socket_pair wire = os::make_socket_pair(SOCK_STREAM).value();
  os::link machine{std::move(wire.theirs), multiplexer::role::acceptor};
  machine_link node{{std::move(wire.ours)}, nullptr, patience, [] { return false; }};
  os::socket_pair tunnel = os::make_socket_pair(SOCK_STREAM).value();
  std::future<result<pb::MachineReply>> outcome = node.open({}, std::move(tunnel.theirs));

  /// The tunnel's stream. The first is for reports.
  uint32_t await_tunnel() {
    for (;; std::this_thread::sleep_for(1ms)) {
      machine.flush();
      if (const auto arrived = machine.receive().value(); arrived && arrived->stream == 2) return 2;
    }
  }

  std::string why_it_ended() {
    EXPECT_FALSE(outcome.get());
    return node.problem().value_or(error()).message;
  }
};

struct stalled_machine : hostile_machine {
  stalled_machine() : hostile_machine(250ms) {}
};

TEST_F(stalled_machine, IsGivenUp) { EXPECT_THAT(why_it_ended(), HasSubstr("hangs")); }

TEST_F(hostile_machine, ThatOverstatesALengthIsCutOff) {
  ASSERT_TRUE(os::write_all(machine.fd(), std::string_view("\xff\xff\xff\xff\1\0\0\0\3\1SP", 12)));
  EXPECT_THAT(why_it_ended(), HasSubstr("4294967295 bytes"));
}

TEST_F(hostile_machine, ThatFloodsATunnelIsCutOff) {
  const uint32_t stream = await_tunnel();
  for (int count = 0; count < 64; ++count)
    machine.send(data_frame(stream, channel::input, bytes::copy_of(std::string(100'000, 'x'))));
  while (machine.wants_to_write()) machine.flush();
  EXPECT_THAT(why_it_ended(), HasSubstr("beyond the credit"));
}

TEST(Console, IsBoundedAndHarmless) {
  os::pipe_ends pipe = os::make_pipe().value();
  console_tail console(std::move(pipe.read));
  for (int count = 0; count < 100; ++count) {
    ASSERT_TRUE(
        os::write_all(pipe.write.get(), "Kernel panic \x1b[2J" + std::string(8000, 'x') + '\n'));
    const std::string said = console.read();
    ASSERT_THAT(said, testing::StartsWith("Kernel panic \\x1b"));
    ASSERT_LT(said.size(), 400U);
  }
}

/// Stands in for an engine or a VMM that the tests' host does not have: one answer a connection.
struct scripted_api {
  void will_answer(int status, const std::string& body = "") {
    answers.push_back(
        concat("HTTP/1.1 ", status, " \r\nContent-Length: ", body.size(), "\r\n\r\n", body));
  }

  result<os::unique_fd> connect() {
    if (answers.empty()) return fail(code::INTERNAL, "one request too many");
    os::socket_pair ends = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
    SPACE_TRY(os::write_all(ends.theirs.get(), answers.front()));
    answers.pop_front();
    open_ends.push_back(std::move(ends.theirs));
    return std::move(ends.ours);
  }

  std::deque<std::string> answers;
  std::vector<os::unique_fd> open_ends;
};

std::string boot_on_firecracker(const std::string& version) {
  scripted_api api;
  api.will_answer(200, concat(R"({"state": "Not started", "vmm_version": ")", version, "\"}"));
  for (int count = 0; count < 20; ++count) api.will_answer(204);
  const vmm_door door{[&](pb::MachineSocket /*which*/) { return api.connect(); }, {}, 20s};
  return message_of(make_firecracker()->start(door, {}));
}

TEST(Firecracker, ThatIsTooOldIsNamedWithTheFix) {
  for (const char* old : {"0.25.2", "1.9.0", "1.15.1"})
    EXPECT_THAT(boot_on_firecracker(old), HasSubstr(concat(old, "' is too old; install 1.16")));
  for (const char* recent : {"1.16.0", "1.17.0-dev", "2.0.0"})
    EXPECT_EQ(boot_on_firecracker(recent), "");
}

TEST(Firecracker, IsResumedOnlyIfItIsPaused) {
  for (const std::string state : {"Paused", "Running"}) {
    scripted_api api;
    api.will_answer(200, concat(R"({"id": "vm", "state": ")", state, "\"}"));
    api.will_answer(204);
    const vmm_door door{[&](pb::MachineSocket /*which*/) { return api.connect(); }, {}, 20s};
    EXPECT_EQ(message_of(make_firecracker()->resume(door)), "");
    EXPECT_EQ(api.answers.empty(), state == "Paused");
  }
}

struct scripted_engine : archive_support::scratch_test {
  docker::store open() {
    shell("touch space-guest space-files");
    api.will_answer(200, R"({"Version": "29.0.0", "ApiVersion": "1.52"})");
    return {"engine.sock", [this] { return api.connect(); },
            docker::doorways::open("doors", ".", ::geteuid()).value()};
  }

  scripted_api api;
};

TEST_F(scripted_engine, ALimitThatItDiscardsFailsTheCreation) {
  docker::store engine = open();
  api.will_answer(201, R"({"Id": "1", "Warnings": ["Memory limited without swap."]})");
  api.will_answer(201, R"({"Id": "2", "Warnings": ["CPU period/quota discarded."]})");
  EXPECT_EQ(message_of(engine.create("d1", "tag", docker::json::object())), "");
  EXPECT_THAT(message_of(engine.create("d2", "tag", docker::json::object())),
              HasSubstr("cannot limit a container's CPU"));
}

TEST_F(scripted_engine, ARemovalThatIsUnderWayIsWaitedFor) {
  docker::store engine = open();
  ASSERT_TRUE(engine.doors.prepare("d1", "space-guest"));
  api.will_answer(409, R"({"message": "removal of container 1 is already in progress"})");
  api.will_answer(404, R"({"message": "No such container"})");
  EXPECT_EQ(message_of(engine.remove_container("d1")), "");
  EXPECT_THAT(engine.doors.list().value(), testing::IsEmpty());
}

TEST_F(scripted_engine, AFailureAtTheEndOfASuccessIsAFailure) {
  docker::store engine = open();
  for (const char* last :
       {R"({"error": "no room"})", R"({"errorDetail": {"message": "no room"}})"}) {
    api.will_answer(200, concat(R"({"status": "Importing"})", "\r\n", last, "\r\n"));
    EXPECT_EQ(message_of(engine.api.post("/images/create")), "the Docker engine: no room");
  }
}

}  // namespace
}  // namespace space
