#include "guest/node_channel.hpp"

#include <csignal>
#include <ranges>

#include "messages/guest_contract.hpp"

namespace space::guest {
namespace {

constexpr size_t max_queued_input = 8 * stream_window;

void apply(const pb::Event& event, process& command) {
  if (event.has_signal()) command.signal_group(event.signal());
  if (event.has_resize()) command.io.resize(event.resize());
  if (event.has_end_input()) command.io.end_input();
  if (event.has_close_output()) command.io.close_output(static_cast<channel>(event.close_output()));
}

}  // namespace

node_channel::node_channel(os::unique_fd socket, process_table& processes, gateway& network)
    : link_(std::make_shared<os::link>(std::move(socket), multiplexer::role::acceptor)),
      processes_(processes),
      network_(network) {}

node_channel::~node_channel() {
  for (const auto& [id, open] : streams_) {
    if (open.wants == purpose::control) open.command->expect_reader_back();
  }
}

void node_channel::receive() {
  for (;;) {
    auto next = link_->receive();
    closed_ = !next;
    if (closed_ || !*next) return;
    frame& arrived = **next;
    const uint32_t id = arrived.stream;
    if (arrived.kind == frame_kind::open) {
      const auto opened = parse<pb::GuestRequest>(arrived).and_then(
          [&](pb::GuestRequest request) { return open(id, std::move(request)); });
      if (!opened) link_->send(close_frame(id, to_reply(opened.error())));
    } else if (const auto found = streams_.find(id); found == streams_.end()) {
      continue;
    } else if (arrived.kind == frame_kind::close) {
      const auto reply = parse<pb::Reply>(arrived);
      let_go(found->second, reply && reply->error().code() == code::INTERRUPTED);
      streams_.erase(found);
    } else if (arrived.kind != frame_kind::credit) {
      deliver(found->second, std::move(arrived));
    }
  }
}

result<> node_channel::open(uint32_t id, pb::GuestRequest request) {
  switch (request.kind_case()) {
    case pb::GuestRequest::kExec:
      return exec(id, std::move(*request.mutable_exec()));
    case pb::GuestRequest::kAttach: {
      const pb::Attach& asked = request.attach();
      const purpose reading = asked.mode() == pb::Attach::LOGS ? purpose::logs : purpose::follow;
      return attach(id, SPACE_TRY(processes_.find(asked.process())),
                    asked.mode() == pb::Attach::CONTROL ? purpose::control : reading,
                    asked.offset());
    }
    case pb::GuestRequest::kListProcesses: {
      pb::Reply reply;
      *reply.mutable_processes() = processes_.list();
      link_->send(close_frame(id, reply));
      return {};
    }
    case pb::GuestRequest::kKill:
      return kill(id, request.kill());
    case pb::GuestRequest::kOfferConnections:
      offers_ = id;
      return {};
    case pb::GuestRequest::KIND_NOT_SET:
      break;
  }
  return fail(code::UNSUPPORTED, "this sandbox's guest is too old for that request");
}

result<> node_channel::exec(uint32_t id, pb::Exec request) {
  const bool awaits_pid = request.awaits_pid();
  const bool streams = awaits_pid || !request.detach();
  const uint64_t offset = request.offset();
  std::shared_ptr<process> command = processes_.find_token(request.token());
  if (!command) {
    if (request.was_started()) {
      return fail(code::SANDBOX_LOST, "the command was lost while the connection was down");
    }
    if (request.argv().empty() && !request.has_transfer()) return fail(code::INVALID, "no command");
    command = SPACE_TRY(processes_.start(std::move(request)));
  }
  if (streams) return attach(id, std::move(command), purpose::control, offset, awaits_pid);
  streams_[id] = {std::move(command), purpose::await_start};
  return {};
}

result<> node_channel::attach(uint32_t id, std::shared_ptr<process> command, purpose wants,
                              uint64_t offset, bool awaits_pid) {
  const uint64_t end = command->io.log.end();
  if (offset > end) {
    return fail(code::INVALID, "offset ", offset, " is past the end of the log, which is ", end);
  }
  if (wants == purpose::control) {
    // Each stream may leave a window of input behind.
    if (command->io.queued_input_bytes() > max_queued_input) {
      return fail(code::LIMIT, "the process has not read the input that it was already given");
    }
    // The newest client takes over. Any other goes on watching.
    for (auto& [other_id, other] : streams_) {
      if (other.command == command && other.wants == purpose::control)
        other.wants = purpose::follow;
    }
    if (!command->is_over() || command->is_held()) command->hold_at(offset);
  }
  if (!awaits_pid) send_started(id, *command);
  streams_[id] = {std::move(command), wants, offset, end, wants == purpose::control, awaits_pid};
  return {};
}

void node_channel::send_started(uint32_t id, const process& command) {
  pb::Event event;
  pb::Started& started = *event.mutable_started();
  started.set_process(command.info().id());
  started.set_input_offset(command.io.input_offset());
  started.set_terminal(command.io.is_terminal());
  if (command.info().exit().message().empty()) started.set_pid(command.info().pid());
  link_->send(event_frame(id, event));
}

result<> node_channel::kill(uint32_t id, const pb::Kill& request) {
  std::shared_ptr<process> command = SPACE_TRY(processes_.find(request.process()));
  if (request.signal() < 0 || request.signal() > SIGRTMAX) {
    return fail(code::INVALID, "there is no signal ", request.signal());
  }
  if (request.signal() != 0 && request.signal() != SIGKILL) {
    command->signal_descendants(request.signal());
  } else if (!command->is_over()) {
    command->kill(pb::Exit::KILLED);
  }
  streams_[id] = {std::move(command), purpose::await_kill};
  return {};
}

void node_channel::deliver(const stream& target, frame arrived) {
  auto give_credit = [link = std::weak_ptr(link_), id = arrived.stream, cost = arrived.cost()] {
    if (const auto alive = link.lock()) alive->consumed(id, cost);
  };
  const bool is_event = arrived.kind == frame_kind::event;
  const bool gives_input = target.gives_input;
  if (gives_input && !is_event) {
    return target.command->io.queue_input(std::move(arrived.payload), std::move(give_credit));
  }
  if (gives_input) apply(parse<pb::Event>(arrived).value_or(pb::Event()), *target.command);
  give_credit();
}

void node_channel::let_go(const stream& ending, bool may_return) {
  if (ending.wants != purpose::control) return;
  if (may_return) return ending.command->expect_reader_back();
  // The client from which it took over is in charge again.
  for (auto& [id, other] : std::views::reverse(streams_)) {
    if (&other == &ending || other.command != ending.command || !other.gives_input) continue;
    other.wants = purpose::control;
    return;
  }
  ending.command->release();
}

std::optional<pb::Reply> node_channel::send_news(uint32_t id, stream& target) {
  process& command = *target.command;
  const bool has_ended = command.info().has_exit();
  pb::Reply reply = done_reply();
  if (target.wants == purpose::await_kill) {
    return command.is_being_killed() ? std::nullopt : std::optional(reply);
  }
  if (target.wants == purpose::await_start) {
    if (!command.has_started()) return std::nullopt;
    pb::Process& started = *reply.mutable_process() = command.info();
    if (started.exit().message().empty()) started.clear_exit();  // It ran, however briefly.
    return reply;
  }
  if (target.awaits_pid && !command.has_started()) return std::nullopt;
  if (std::exchange(target.awaits_pid, false)) send_started(id, command);

  const output_log& log = command.io.log;
  uint64_t until = has_ended ? std::max(command.final_offset(), target.until) : log.end();
  if (target.wants == purpose::logs) until = target.until;
  while (target.offset < until && link_->has_room(id)) {
    if (target.offset < log.start()) {
      pb::Event event;
      event.set_skipped_bytes(log.start() - std::exchange(target.offset, log.start()));
      link_->send(event_frame(id, event));
      continue;
    }
    frame piece = log.slice(target.offset);
    piece.stream = id;
    target.offset += piece.payload.size();
    link_->send(std::move(piece));
  }
  if (target.wants == purpose::control && command.is_held()) command.hold_at(target.offset);

  if (target.offset < until) return std::nullopt;
  if (target.wants == purpose::logs) return reply;
  if (!has_ended) return std::nullopt;
  *reply.mutable_exit() = command.info().exit();
  return reply;
}

void node_channel::advance(os::poll_set& waits) {
  for (auto next = streams_.begin(); next != streams_.end();) {
    const auto current = next++;
    if (const auto reply = send_news(current->first, current->second)) {
      if (reply->has_exit()) offer_connections();  // So that its denials are known by its end.
      link_->send(close_frame(current->first, *reply));
      let_go(current->second, false);
      streams_.erase(current);
    }
  }
  link_->flush();
  if (gateway::can_offer(*link_, offers_))
    waits.watch(guest_contract::outbound_fd, POLLIN, [this] { offer_connections(); });
  const auto events = static_cast<short>(POLLIN | (link_->wants_to_write() ? POLLOUT : 0));
  waits.watch(link_->fd(), events, [this] { receive(); });
}

}  // namespace space::guest
