// The real guest cannot be made to misbehave, so a socket stands in for it.
#include <filesystem>

#include "actors/local_interfaces.hpp"
#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "actors/support/loop_scheduler.hpp"
#include "messages/frame_codec.hpp"
#include "runtime/egress/scope.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/link.hpp"
#include "runtime/os/socket.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using testing::HasSubstr;

constexpr uint32_t command_stream = 2;  // The first offers connections.

struct no_templates : template_store {
  static failure unused() { return fail(code::UNSUPPORTED, "a sandbox actor has no need of this"); }

  result<pb::Template> unpack(const std::string& /*draft*/, const pb::UnpackTemplate& /*request*/,
                              int /*input*/) override {
    return unused();
  }
  result<> publish(const std::string& /*draft*/, const std::string& /*digest*/) override {
    return unused();
  }
  result<pb::StorageUse> measure_storage() override { return unused(); }
};

struct fake_guest {
  os::unique_fd socket;
  sandbox_actor sandbox;

  void say(std::vector<frame> frames) const {
    frame_encoder encoder;
    for (frame& each : frames) encoder.push(std::move(each));
    std::array<std::string_view, 1> piece;
    while (encoder.peek(piece) > 0) {
      if (::send(socket.get(), piece[0].data(), piece[0].size(), MSG_NOSIGNAL) < 0) return;
      encoder.written(piece[0].size());
    }
  }
};

struct hostile_guest : testing::Test {
  ~hostile_guest() override { std::filesystem::remove_all(path); }

  cluster_config& scheduled() {
    schedule_on(actor_config, loop);
    return actor_config;
  }

  /// A guest that has said hello and been asked to run a command.
  fake_guest guest_with_command() {
    auto sockets = os::make_socket_pair(SOCK_STREAM).value();
    fake_guest guest{
        std::move(sockets.theirs),
        spawn_sandbox(host, caf::actor_cast<supervised_actor>(self->address()), {},
                      std::make_shared<egress::scope>(*host.egress, pb::SessionRecord()),
                      std::move(sockets.ours))};
    self->monitor(guest.sandbox);
    pb::Hello hello;
    hello.set_newest_version(protocol_version);
    guest.say({message_frame(0, frame_kind::hello, hello)});
    EXPECT_TRUE(open(guest, 1));
    return guest;
  }

  result<stream_end> open(const fake_guest& guest, size_t argument_size) {
    pb::GuestRequest request;
    request.mutable_exec()->add_argv(std::string(argument_size, 'x'));
    return ask_and_wait<stream_end>(self, guest.sandbox, request,
                                    stream_end{caf::actor_cast<stream_peer>(self->address()), 1});
  }

  /// Why a sandbox actor ended, or else how a stream did. Counts the data that came first.
  pb::Reply next_end() {
    std::optional<pb::Reply> end;
    self->do_receive(
            [&](const frame& arrived) {
              relayed_bytes += arrived.payload.size();
              if (arrived.kind == frame_kind::close) end = parse<pb::Reply>(arrived).value();
            },
            [&](const caf::down_msg& down) { end = to_reply(from_caf(down.reason)); },
            caf::after(30s) >> [&] { end = pb::Reply(); })
        .until([&] { return end.has_value(); });
    return end.value_or(pb::Reply());
  }

  void expect_neighbour_answers() {
    pb::Reply reply;
    reply.mutable_exit()->set_status(5);
    neighbour.say({close_frame(command_stream, reply)});
    EXPECT_EQ(next_end().exit().status(), 5);
  }

  std::string path = concat(testing::TempDir(), "space-hostile-", ::getpid());
  bool has_folder = std::filesystem::create_directory(path);
  event_loop loop;
  backend_set sandboxes;
  no_templates templates;
  std::unique_ptr<private_state> state = private_state::open(path, {}).value();
  services host{{}, loop, sandboxes, templates, *state};
  cluster_config actor_config;
  caf::actor_system system{scheduled()};
  caf::scoped_actor self{system};
  fake_guest neighbour = guest_with_command();
  fake_guest hostile = guest_with_command();
  size_t relayed_bytes = 0;
};

TEST_F(hostile_guest, ThatFloodsIsCutOffAfterOneWindow) {
  hostile.say(std::vector(
      64, data_frame(command_stream, channel::output, bytes::copy_of(std::string(100'000, 'x')))));
  EXPECT_THAT(next_end().error().message(), HasSubstr("beyond the credit"));
  EXPECT_LT(relayed_bytes, 2 * stream_window);
  expect_neighbour_answers();
}

TEST_F(hostile_guest, ThatOverstatesALengthIsCutOff) {
  ASSERT_TRUE(
      os::write_all(hostile.socket.get(), std::string_view("\xff\xff\xff\xff\1\0\0\0\3\1SP", 12)));
  const pb::Error why = next_end().error();
  EXPECT_EQ(why.code(), code::SANDBOX_LOST);
  EXPECT_THAT(why.message(), HasSubstr("4294967295 bytes"));
  expect_neighbour_answers();
}

TEST_F(hostile_guest, ThatPilesUpSocketsIsCutOff) {
  os::link passing(os::unique_fd(::dup(hostile.socket.get())), multiplexer::role::acceptor);
  passing.outgoing().written(passing.outgoing().queued_bytes());  // It has said hello.
  for (size_t count = 0; count < 3 * os::link::max_attached; ++count) {
    passing.attach(os::make_socket_pair(SOCK_STREAM).value().ours);
    passing.outgoing().push(event_frame(1, pb::Event()));
    passing.flush();
  }
  EXPECT_THAT(next_end().error().message(), HasSubstr("sockets with no frame"));
  expect_neighbour_answers();
}

TEST_F(hostile_guest, ThatStallsHasOnlyItsOwnRequestsRefused) {
  result<stream_end> opened;
  for (int count = 0; count < 200 && opened; ++count) opened = open(hostile, 3 * mebibyte);
  EXPECT_THAT(message_of(opened), HasSubstr("not reading"));
  expect_neighbour_answers();
}

TEST_F(hostile_guest, CannotSendAMalformedReplyOrForgeOutOfMemory) {
  hostile.say(
      {{command_stream, frame_kind::close, channel::input, bytes::copy_of("\xff\xff\xff")}});
  EXPECT_THAT(next_end().error().message(), HasSubstr("malformed"));
  pb::Reply forged;
  forged.mutable_exit()->mutable_out_of_memory()->set_peak_bytes(1);
  neighbour.say({close_frame(command_stream, forged)});
  const pb::Reply relayed = next_end();
  EXPECT_TRUE(relayed.has_exit() && !relayed.exit().has_out_of_memory());
}

}  // namespace
}  // namespace space
