#include <random>

#include "guest/output_log.hpp"
#include "messages/multiplexer.hpp"
#include "runtime/os/files.hpp"
#include "tests/unit/support.hpp"

namespace space {
namespace {

using role = multiplexer::role;
using testing::HasSubstr;

std::string drain(frame_encoder& encoder) {
  std::string wire;
  std::array<std::string_view, 3> pieces;
  while (encoder.peek(pieces) > 0) {
    wire += pieces[0];
    encoder.written(pieces[0].size());
  }
  return wire;
}

std::string encode(frame one) {
  frame_encoder encoder;
  encoder.push(std::move(one));
  return drain(encoder);
}

/// Feeds `wire` in steps of at most `step` bytes.
result<std::vector<frame>> feed(multiplexer& receiver, std::string_view wire,
                                size_t step = SIZE_MAX) {
  std::vector<frame> frames;
  while (!wire.empty()) {
    const std::span<char> room = receiver.incoming().room();
    const size_t count = wire.copy(room.data(), std::min(room.size(), step));
    wire.remove_prefix(count);
    receiver.incoming().received(count);
    while (auto next = SPACE_TRY(receiver.next())) frames.push_back(std::move(*next));
  }
  return frames;
}

frame data_of(uint32_t stream, size_t size) {
  return data_frame(stream, channel::output, bytes::copy_of(std::string(size, 'x')));
}

struct open_link : testing::Test {
  open_link() : stream(client.open(pb::Request()).value()) {
    EXPECT_EQ(to_server().value().size(), 1);
    EXPECT_TRUE(to_client());
  }
  result<std::vector<frame>> to_server() { return feed(server, drain(client.outgoing())); }
  result<std::vector<frame>> to_client() { return feed(client, drain(server.outgoing())); }

  multiplexer client{role::opener};
  multiplexer server{role::acceptor};
  uint32_t stream;
};

TEST_F(open_link, BytesArriveExactlyHoweverTheyAreSplit) {
  std::mt19937 random(1);  // NOLINT(*msc*): seeded on purpose.
  for (int round = 0; round < 200; ++round) {
    std::string sent(random() % 9000, '\0');
    for (char& byte : sent) byte = static_cast<char>(random());
    server.send(data_frame(stream, channel::errors, bytes::copy_of(sent)));
    const auto frames = feed(client, drain(server.outgoing()), 1 + random() % 3000).value();
    ASSERT_EQ(frames.size(), 1);
    EXPECT_EQ(frames[0].payload.view(), sent);
    EXPECT_EQ(frames[0].channel, channel::errors);
    client.consumed(stream, frames[0].cost());
    ASSERT_TRUE(to_server());
  }
}

TEST_F(open_link, ASlowReaderStallsOnlyItsOwnStream) {
  const uint32_t other = client.open(pb::Request()).value();
  ASSERT_TRUE(to_server());
  while (server.has_room(stream)) server.send(data_of(stream, max_data_bytes));
  EXPECT_TRUE(server.has_room(other));
  const auto frames = to_client().value();
  for (const frame& arrived : frames) client.consumed(stream, arrived.cost());
  ASSERT_TRUE(to_server());
  EXPECT_TRUE(server.has_room(stream));
}

TEST_F(open_link, DataBeyondTheCreditIsRefused) {
  for (int count = 0; count < 8; ++count) server.send(data_of(stream, max_data_bytes));
  EXPECT_THAT(message_of(to_client()), HasSubstr("beyond the credit"));
}

TEST_F(open_link, AFloodOfEmptyFramesRunsOutOfCreditToo) {
  for (int count = 0; count < 30'000; ++count) server.send(data_of(stream, 0));
  EXPECT_THAT(message_of(to_client()), HasSubstr("beyond the credit"));
}

TEST_F(open_link, CreditForUnsentBytesIsRefused) {
  EXPECT_THAT(message_of(feed(server, encode(credit_frame(stream, 1)))), HasSubstr("not sent"));
}

TEST_F(open_link, AnOverstatedLengthIsRefusedFromItsHeader) {
  std::string wire = encode(data_of(stream, 0));
  wire.replace(0, 4, "\xff\xff\xff\x7f");
  EXPECT_THAT(message_of(feed(client, wire)), HasSubstr("the limit is"));
}

TEST_F(open_link, AFrameThatCrossedACloseIsDropped) {
  client.send(close_frame(stream, done_reply()));
  server.send(data_of(stream, 1));
  EXPECT_TRUE(to_client().value().empty());
}

TEST_F(open_link, AGuestCannotOpenStreamsOrInventThem) {
  const frame open = message_frame(7, frame_kind::open, pb::Request());
  EXPECT_THAT(message_of(feed(client, encode(open))), HasSubstr("may not open"));
  EXPECT_THAT(message_of(feed(server, encode(data_of(7, 1)))), HasSubstr("never opened"));
}

TEST_F(open_link, AStreamOverTheLimitIsClosedAndTheRestLive) {
  std::string wire;
  for (uint32_t id = 2; id <= max_streams + 1; ++id) {
    wire += encode(message_frame(id, frame_kind::open, pb::Request()));
  }
  EXPECT_EQ(feed(server, wire).value().size(), max_streams - 1);
  EXPECT_THAT(drain(server.outgoing()), HasSubstr("requests at once"));
}

TEST(Handshake, NamesBothVersionsWhenTheyDiffer) {
  pb::Hello future;
  future.set_oldest_version(8);
  future.set_newest_version(9);
  multiplexer server(role::acceptor);
  EXPECT_THAT(message_of(feed(server, encode(message_frame(0, frame_kind::hello, future)))),
              HasSubstr("versions 8 to 9, and this is version 1"));
}

TEST(Handshake, RefusesAnotherProtocol) {
  multiplexer server(role::acceptor);
  EXPECT_THAT(message_of(feed(server, "GET / HTTP/1.1\r\n\r\n")),
              HasSubstr("not SPACE's protocol"));
}

TEST(Decoder, DamagedInputGivesBoundedFramesOrAProtocolError) {
  multiplexer client(role::opener);
  for (int count = 0; count < 5; ++count) {
    const uint32_t stream = client.open(pb::Request()).value();
    client.send(data_of(stream, 40));
    client.send(close_frame(stream, done_reply()));
  }
  const std::string valid = drain(client.outgoing());
  std::mt19937 random(2);  // NOLINT(*msc*): seeded on purpose.
  int refused = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string wire = valid;
    for (unsigned damage = random() % 3; damage < 3; ++damage) {
      wire[random() % wire.size()] = static_cast<char>(random());
    }
    multiplexer server(role::acceptor);
    const auto frames = feed(server, wire);
    refused += frames ? 0 : 1;
    for (const frame& each : frames.value_or(std::vector<frame>())) {
      ASSERT_LE(each.payload.size(), wire.size());
    }
  }
  EXPECT_GT(refused, 5000);
}

TEST(OutputLog, AnyOffsetThatIsKeptGivesTheSameBytesAndChannels) {
  const auto pipe = os::make_pipe().value();
  std::mt19937 random(3);  // NOLINT(*msc*): seeded on purpose.
  guest::output_log log;
  std::string written;
  std::vector<channel> channels;
  for (int round = 0; round < 2000; ++round) {
    const std::string piece(1 + random() % (round % 7 == 0 ? 5000 : 20),
                            static_cast<char>(random()));
    const channel which = random() % 3 == 0 ? channel::errors : channel::output;
    ASSERT_TRUE(os::write_all(pipe.write.get(), piece));
    ASSERT_EQ(log.read_from(pipe.read.get(), which, piece.size()), piece.size());
    written += piece;
    channels.resize(written.size(), which);
    log.trim(50'000);
    ASSERT_LE(log.weight(), 50'000);
    const uint64_t offset = log.start() + random() % (log.end() - log.start());
    const frame slice = log.slice(offset);
    ASSERT_EQ(slice.payload.view(), written.substr(offset, slice.payload.size()));
    ASSERT_EQ(slice.channel, channels[offset]);
    ASSERT_EQ(slice.channel, channels[offset + slice.payload.size() - 1]);
  }
}

}  // namespace
}  // namespace space
