#include "messages/multiplexer.hpp"
#include "tests/fuzz/targets.hpp"

namespace space::fuzz {
namespace {

/// Returns what came out, and the error that ended it.
std::string read_link(multiplexer::role side, const pieces& input) {
  multiplexer link(side);
  if (side == multiplexer::role::opener) {
    for (int count = 0; count < 3; ++count)
      link.send(data_frame(link.open(pb::Done()).value(), channel::input, bytes::copy_of("data")));
  }
  std::string seen;
  for (std::string_view piece : input) {
    while (!piece.empty()) {
      const std::span<char> room = link.incoming().room();
      assert(!room.empty() && room.size() <= max_frame_bytes);
      const size_t count = piece.copy(room.data(), room.size());
      piece.remove_prefix(count);
      link.incoming().received(count);
      for (;;) {
        const auto next = link.next();
        if (!next) return seen + next.error().message;
        if (!*next) break;
        const frame& arrived = **next;
        assert(link.greeted() && arrived.stream != 0 && arrived.kind != frame_kind::hello);
        assert(side == multiplexer::role::acceptor ||
               (arrived.stream <= 3 && arrived.kind != frame_kind::open));
        seen += concat(arrived.stream, ' ', static_cast<int>(arrived.kind), arrived.payload.view());
        link.consumed(arrived.stream, arrived.cost());
      }
    }
  }
  return seen;
}

}  // namespace

void frames(std::string_view input) {
  for (const auto side : {multiplexer::role::opener, multiplexer::role::acceptor})
    assert(read_link(side, {input}) == read_link(side, cut_up(input)));
}

}  // namespace space::fuzz
