#include "runtime/os/tunnels.hpp"

#include "runtime/os/socket.hpp"
#include "runtime/os/tcp.hpp"

namespace space::os {

tunnels::~tunnels() {
  for (auto& [stream, each] : open_) {
    each.outcome = fail(code::INTERRUPTED, "the link was lost");
    end(each);
  }
}

void tunnels::join(uint32_t stream, unique_fd socket, handlers events) {
  open_[stream] = {std::move(socket), std::move(events)};
}

bool tunnels::deliver(const frame& arrived) {
  const auto found = open_.find(arrived.stream);
  if (found == open_.end()) return false;
  tunnel& open = found->second;
  if (arrived.kind == frame_kind::close) {
    open.is_closed = true;
    const pb::Reply reply = parse<pb::Reply>(arrived).value_or(pb::Reply());
    if (reply.has_error()) open.outcome = failure(to_error(reply.error()));
  } else if (arrived.kind != frame_kind::credit) {
    open.unwritten.push_back(arrived);
  }
  return true;
}

void tunnels::read(uint32_t stream) {
  constexpr size_t read_size = 64 << 10;
  const auto found = open_.find(stream);
  if (found == open_.end()) return;
  tunnel& open = found->second;
  std::array<char, read_size> room;
  iovec piece{room.data(), room.size()};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  enclosure enclosed;
  if (open.events.on_read) enclosed.make_room_in(message, enclosure::max_descriptors);
  const ssize_t count = ::recvmsg(open.socket.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count < 0 && errno == EAGAIN) return;
  open.input_has_ended = count <= 0;
  if (count < 0) {
    open.outcome = fail_errno("read");
    open.output_has_ended = true;
  } else if (count == 0) {
    pb::Event event;
    event.mutable_end_input();
    carrier_.send(event_frame(stream, event));
  } else {
    if (open.events.on_read) open.events.on_read(enclosure::take_from(message));
    carrier_.send(data_frame(stream, channel::input,
                             bytes::copy_of({room.data(), static_cast<size_t>(count)})));
  }
}

void tunnels::write(uint32_t stream, tunnel& open) {
  for (; !open.unwritten.empty(); open.unwritten.pop_front()) {
    const frame& first = open.unwritten.front();
    if (first.kind == frame_kind::event) {
      ::shutdown(open.socket.get(), SHUT_WR);
      open.output_has_ended = true;
    } else if (!open.output_has_ended) {
      const bytes rest = first.payload.after(open.written_of_first);
      const ssize_t count =
          ::send(open.socket.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN) {
        // What it wrote before it stopped reading is still passed on.
        open.outcome = fail_errno("write");
        open.output_has_ended = true;
      } else if (count < static_cast<ssize_t>(rest.size())) {
        open.written_of_first += std::max<ssize_t>(count, 0);
        return;
      }
    }
    open.written_of_first = 0;
    carrier_.consumed(stream, first.cost());
  }
}

void tunnels::end(tunnel& over) {
  if (!over.outcome) reset_on_close(over.socket.get());
  over.socket.reset();
  if (over.events.on_end) over.events.on_end(over.outcome);
}

void tunnels::advance(poll_set& waits) {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto current = next++;
    auto& [stream, open] = *current;
    write(stream, open);
    if (open.unwritten.empty() &&
        (open.is_closed || (open.input_has_ended && open.output_has_ended))) {
      carrier_.send(
          close_frame(stream, open.outcome ? done_reply() : to_reply(open.outcome.error())));
      end(open);
      open_.erase(current);
      continue;
    }
    if (!open.input_has_ended && carrier_.has_room(stream))
      waits.watch(open.socket.get(), POLLIN, [this, stream = stream] { read(stream); });
    if (!open.unwritten.empty()) waits.watch(open.socket.get(), POLLOUT, [] {});
  }
}

}  // namespace space::os
