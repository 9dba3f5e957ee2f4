#include "runtime/node/guest_call.hpp"

#include <poll.h>

#include <array>

namespace space {

result<guest_call::answer> guest_call::ask(const pb::GuestRequest& request,
                                           std::chrono::milliseconds patience, int input) {
  constexpr size_t max_output_bytes = 1000;
  const uint32_t stream = SPACE_TRY(link_.open(request));
  for (std::string output;;) {
    link_.flush();
    std::array<pollfd, 2> waits{
        {{link_.fd(), static_cast<short>(POLLIN | (link_.wants_to_write() ? POLLOUT : 0)), 0},
         {link_.has_room(stream) ? input : -1, POLLIN, 0}}};
    if (SPACE_SYS(::poll(waits.data(), waits.size(), static_cast<int>(patience.count())), "wait") ==
        0)
      return fail(code::INTERNAL, "the guest did not answer");
    if (waits[1].revents != 0) {
      const bytes room = bytes::allocate(max_data_bytes);
      const ssize_t count = SPACE_SYS(::read(input, room.data(), room.size()), "read");
      pb::Event end;
      end.mutable_end_input();
      link_.send(count > 0 ? data_frame(stream, channel::input, room.first(count))
                           : event_frame(stream, end));
      if (count == 0) input = -1;
    }
    while (const auto arrived = SPACE_TRY(link_.receive())) {
      link_.consumed(stream, arrived->cost());
      if (arrived->kind == frame_kind::data) output += arrived->payload.view();
      output.erase(0, output.size() - std::min(output.size(), max_output_bytes));
      if (arrived->kind != frame_kind::close) continue;
      const auto reply = SPACE_TRY(parse<pb::Reply>(*arrived));
      if (reply.has_error()) return failure(to_error(reply.error()));
      return answer{reply, output};
    }
  }
}

}  // namespace space
