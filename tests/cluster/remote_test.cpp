// A second CAF process drives a real spaced through the typed interfaces alone.
#include <spawn.h>
#include <sys/wait.h>

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <csignal>
#include <filesystem>
#include <thread>

#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "runtime/client/template_source.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;

/// With space-admin's scheduler. TSan cannot see the spinlocks of CAF's default one.
struct peer_config : cluster_config {
  peer_config() { set("scheduler.policy", caf::atom("sharing")); }
};

TEST(Wire, EveryMessageTypeSurvivesSerialisation) {
  peer_config config;
  caf::actor_system system(config);
  const auto round_trip = [&]<class Message>(Message sent) {
    // No type has field 1000, so each keeps these bytes as they are.
    ASSERT_TRUE(sent.ParseFromString("\xc2\x3e\x02\xff\xfe"));
    std::vector<char> wire;
    caf::message outgoing = caf::make_message(sent);
    caf::message incoming;
    ASSERT_FALSE(caf::binary_serializer(system, wire)(outgoing)) << sent.GetTypeName();
    ASSERT_FALSE(caf::binary_deserializer(system, wire)(incoming)) << sent.GetTypeName();
    EXPECT_EQ(incoming.get_as<Message>(0).SerializeAsString(), sent.SerializeAsString());
  };
  std::apply([&](auto... each) { (round_trip(each), ...); }, wire_types());
}

class remote_node : public testing::Test {
 protected:
  void SetUp() override {
    if (::geteuid() != 0 || rootfs == nullptr) {
      GTEST_SKIP() << "needs root, and a root filesystem tarball in $SPACE_TEST_ROOTFS";
    }
    std::filesystem::create_directory(folder);
    const std::string program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("spaced");
    const std::array<const char*, 6> argv{"spaced", "--config", "/dev/null", "--state-dir",
                                          folder.c_str()};
    ASSERT_EQ(::posix_spawn(&pid, program.c_str(), nullptr, nullptr,
                            const_cast<char**>(argv.data()), environ),
              0);
    for (int tries = 0; tries < 600 && !os::exists(AT_FDCWD, socket); ++tries)
      std::this_thread::sleep_for(50ms);
    access = client::connect("unix:" + socket).value().admin_access().value();
  }

  void TearDown() override {
    if (pid == 0) return;
    ::kill(pid, SIGTERM);
    int status = 0;
    ::waitpid(pid, &status, 0);
    EXPECT_EQ(status, 0);
    std::filesystem::remove_all(folder);
  }

  const char* rootfs = std::getenv("SPACE_TEST_ROOTFS");
  std::string folder = std::filesystem::temp_directory_path() / ("space-" + random_hex(8));
  std::string socket = folder + "/space.sock";
  pid_t pid = 0;
  pb::AdminAccess access;
};

/// Sends `input` to a command, and collects its output with flow control, as a peer must.
command_result converse(const caf::scoped_actor& self, const session_actor& session,
                        const std::string& script, const std::string& input) {
  pb::SessionCall request;
  for (const std::string& word : {std::string("sh"), std::string("-c"), script})
    request.mutable_request()->mutable_exec()->add_argv(word);
  const stream_end ours{caf::actor_cast<stream_peer>(self->address()), 7};
  const auto theirs = ask_and_wait<stream_end>(self, session, request, ours).value();
  pb::Event end;
  end.mutable_end_input();
  caf::anon_send(theirs.peer, data_frame(theirs.stream, channel::input, bytes::copy_of(input)));
  caf::anon_send(theirs.peer, event_frame(theirs.stream, end));

  command_result collected;
  bool closed = false;
  self->do_receive(
          [&](const frame& arrived) {
            EXPECT_EQ(arrived.stream, ours.stream);
            if (arrived.kind == frame_kind::data) collected.output += arrived.payload.view();
            if (arrived.cost() > 0)
              caf::anon_send(theirs.peer, credit_frame(theirs.stream, arrived.cost()));
            closed = arrived.kind == frame_kind::close;
            if (closed) collected.exit = parse<pb::Reply>(arrived)->exit();
          },
          caf::after(60s) >> [&] { closed = true; })
      .until([&] { return closed; });
  return collected;
}

TEST_F(remote_node, AWholeLifecycleRunsFromAnotherProcess) {
  client local = client::connect("unix:" + socket).value();
  ASSERT_EQ(
      message_of(import_template(local, "default", rootfs, {}, {}, [](uint64_t, uint64_t) {})), "");
  peer_config config;
  ASSERT_TRUE(config.present({access.ca_certificate(), access.certificate(), access.key()}));
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const daemon_actor daemon = reach_daemon(system, access.host(), access.port()).value();
  const auto scheduler = ask_and_wait<scheduler_actor>(self, daemon, pb::GetScheduler()).value();
  const std::string tenant = "remote";

  pb::CreateSession create;
  create.set_name("far");
  create.set_backend("native");
  create.set_may_share_kernel(true);
  const auto made =
      ask_and_wait<pb::Session>(self, scheduler, tenant, create, stream_peer()).value();
  pb::FindSession find;
  find.set_session("far");
  const auto session = ask_and_wait<session_actor>(self, scheduler, tenant, find).value();
  EXPECT_NE(session.node(), system.node());

  EXPECT_EQ(converse(self, session, "cat > /kept; exit 3", "\xff raw").exit.status(), 3);
  EXPECT_EQ(converse(self, session, "cat /kept", "").output, "\xff raw");
  EXPECT_EQ(converse(self, session, "head -c 20M /dev/zero", "").output.size(), 20 << 20);
  EXPECT_EQ(ask_and_wait<pb::Session>(self, session, pb::InspectSession())->id(), made.id());
  EXPECT_EQ(
      ask_and_wait<pb::SessionList>(self, scheduler, tenant, pb::ListSessions())->sessions_size(),
      1);

  EXPECT_TRUE(ask_and_wait<pb::Done>(self, session, pb::RemoveSession()));
  const auto gone = ask_and_wait<session_actor>(self, scheduler, tenant, find);
  EXPECT_EQ(message_of(gone), "session 'far' not found");
}

TEST_F(remote_node, OnlyItsOwnAuthoritysCertificatesAreAdmitted) {
  const auto joins = [&](const std::optional<tls_identity>& identity) {
    peer_config config;
    EXPECT_TRUE(!identity || config.present(*identity));
    caf::actor_system system(config);
    return reach_daemon(system, access.host(), access.port()).has_value();
  };
  const tls_identity stranger = make_identities()->of_operator;
  EXPECT_FALSE(joins(std::nullopt));
  EXPECT_FALSE(joins(tls_identity{access.ca_certificate(), stranger.certificate, stranger.key}));
  EXPECT_TRUE(joins(tls_identity{access.ca_certificate(), access.certificate(), access.key()}));
}

}  // namespace
}  // namespace space
