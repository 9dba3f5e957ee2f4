#include "runtime/machine/agent.hpp"

#include "runtime/os/socket.hpp"

namespace space::machine {

void agent::receive() {
  for (;;) {
    const auto next = link_.receive();
    is_closed_ = !next;
    if (is_closed_ || !*next) return;
    const frame& arrived = **next;
    if (tunnels_.deliver(arrived) || arrived.kind != frame_kind::open) continue;
    const auto opened = parse<pb::MachineRequest>(arrived).and_then(
        [&](const pb::MachineRequest& request) { return open(arrived.stream, request); });
    if (!opened) link_.send(close_frame(arrived.stream, to_reply(opened.error())));
  }
}

result<> agent::open(uint32_t stream, const pb::MachineRequest& request) {
  if (request.has_connect()) {
    tunnels_.join(stream, SPACE_TRY(sandbox_.connect()),
                  {.on_read = [this](auto passed) { on_guest_output(std::move(passed)); }});
  } else if (request.has_take_socket()) {
    auto found = passed_.extract(request.take_socket());
    if (!found) return fail(code::NOT_FOUND, "no such socket");
    tunnels_.join(stream, std::move(found.mapped()));
  } else if (request.has_read_files()) {
    tunnels_.join(stream, SPACE_TRY(sandbox_.start_reader(request.read_files())));
  } else if (request.has_watch()) {
    watcher_ = stream;
    report_usage();
  } else {
    if (request.has_sync() || request.has_survey()) {
      report_usage();  // So that the node takes what follows for work, and not for a hang.
      link_.flush();
    }
    const pb::MachineReply reply = SPACE_TRY(sandbox_.carry_out(request));
    if (request.has_freeze()) report_usage();
    link_.send(message_frame(stream, frame_kind::close, reply));
  }
  return {};
}

void agent::on_guest_output(std::vector<os::unique_fd> passed) {
  constexpr size_t max_unclaimed = 16384;
  for (os::unique_fd& socket : passed) {
    const uint64_t cookie = os::cookie_of(socket.get());
    passed_[cookie] = std::move(socket);
    if (passed_.size() > max_unclaimed) passed_.erase(passed_.begin());
  }
  // The node must know of a kill before it sees the command end.
  if (sandbox_.oom_kills() != reported_oom_kills_) report_usage();
}

void agent::report_usage() {
  const pb::Usage usage = sandbox_.measure();
  reported_oom_kills_ = usage.oom_kills();
  next_report_ = os::clock::now() + std::chrono::seconds(1);
  if (link_.has_room(watcher_)) link_.send(message_frame(watcher_, frame_kind::event, usage));
}

void agent::advance(os::poll_set& waits) {
  if (os::clock::now() >= next_report_) report_usage();
  waits.wake_by(next_report_);
  tunnels_.advance(waits);
  link_.flush();
  waits.watch(link_.fd(), static_cast<short>(POLLIN | (link_.wants_to_write() ? POLLOUT : 0)),
              [this] { receive(); });
}

}  // namespace space::machine
