#include "runtime/backends/machine_link.hpp"

#include <sys/eventfd.h>

#include "runtime/os/tcp.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_connections = max_streams - 32;  // The rest are for the node's own requests.

}  // namespace

std::string console_tail::read() {
  constexpr size_t max_kept = 16384;
  constexpr size_t max_line = 300;
  const std::lock_guard lock(mutex_);
  std::array<char, 4 * max_kept> room;
  text_.append(room.data(), std::max<ssize_t>(::read(pipe_.get(), room.data(), room.size()), 0));
  text_.erase(0, text_.size() - std::min(text_.size(), max_kept));
  const auto lines = split(text_, "\r\n");
  std::string said;
  for (const std::string_view telling :
       {"space-machine:", "Kernel panic", "BUG: ", "Oops: ", "RIP: "}) {
    const auto line =
        std::ranges::find_if(lines, [&](auto each) { return each.find(telling) != each.npos; });
    if (line != lines.end())
      said += concat(said.empty() ? "" : "; ", line->substr(line->find(telling), max_line));
  }
  return printable(said.empty() && !lines.empty() ? lines.back().substr(0, max_line) : said);
}

machine_link::machine_link(vmm::channel to, std::shared_ptr<console_tail> console,
                           std::chrono::milliseconds silence_limit, std::function<bool()> is_fenced)
    : console_(std::move(console)),
      silence_limit_(silence_limit),
      is_fenced_(std::move(is_fenced)),
      doorbell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      last_heard_(os::clock::now()),
      thread_([this, to = std::move(to)]() mutable { std::ignore = serve(std::move(to)); }) {}

machine_link::~machine_link() {
  {
    const std::lock_guard lock(mutex_);
    stop_for_ = {code::INTERRUPTED, "the machine is being stopped or saved"};
  }
  ::eventfd_write(doorbell_.get(), 1);
  thread_.join();
}

std::future<result<pb::MachineReply>> machine_link::open(pb::MachineRequest request,
                                                         os::unique_fd socket) {
  order given{std::move(request), std::move(socket), {}};
  auto answer = given.answer.get_future();
  const std::lock_guard lock(mutex_);
  problem_ ? given.answer.set_value(failure(*problem_)) : orders_.push_back(std::move(given));
  ::eventfd_write(doorbell_.get(), 1);
  return answer;
}

result<pb::MachineReply> machine_link::call(pb::MachineRequest request) {
  const bool flushes = request.has_sync() || request.has_survey();
  auto answer = open(std::move(request));
  for (uint64_t seen = fenced_moments_;
       answer.wait_for((flushes ? 4 : 1) * silence_limit_) != std::future_status::ready;) {
    if (std::exchange(seen, fenced_moments_) != fenced_moments_) continue;
    const std::lock_guard lock(mutex_);
    stop_for_ = {code::SANDBOX_LOST, "its machine hangs"};
    ::eventfd_write(doorbell_.get(), 1);
    break;
  }
  return answer.get();
}

pb::Usage machine_link::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

std::optional<error> machine_link::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

result<> machine_link::serve(vmm::channel to) {
  os::link carrier(std::move(to.data), multiplexer::role::opener);
  os::tunnels sockets(carrier);
  pb::MachineRequest watch;
  watch.mutable_watch();
  watching_ = carrier.open(watch).value();
  result<> going_on;
  for (os::poll_set waits; going_on;
       going_on = going_on.and_then([&] { return start_orders(carrier, sockets); })) {
    sockets.advance(waits);
    carrier.flush();
    waits.watch(carrier.fd(), static_cast<short>(POLLIN | (carrier.wants_to_write() ? POLLOUT : 0)),
                [&] { going_on = receive(carrier, sockets); });
    waits.watch(doorbell_.get(), POLLIN, [this] {
      eventfd_t rings = 0;
      ::eventfd_read(doorbell_.get(), &rings);
    });
    const auto patience = is_working_ && !under_way_.empty() ? 4 * silence_limit_ : silence_limit_;
    waits.wake_by(std::min(last_heard_ + patience, os::clock::now() + silence_limit_ / 4));
    waits.wait_and_handle();
    if (os::clock::now() >= last_heard_ + silence_limit_ / 4 && is_fenced_()) {
      last_heard_ = os::clock::now();
      ++fenced_moments_;
    }
    if (going_on && os::clock::now() >= last_heard_ + patience)
      going_on = fail(code::SANDBOX_LOST, "its machine hangs");
  }
  end(going_on.error());  // Before the tunnels close, so that their users can ask why.
  return going_on;
}

result<> machine_link::start_orders(os::link& carrier, os::tunnels& sockets) {
  std::unique_lock lock(mutex_);
  if (stop_for_) return failure(*stop_for_);
  std::vector<order> taken = std::exchange(orders_, {});
  lock.unlock();
  for (order& each : taken) {
    const auto stream = carrier.open(each.request);
    if (!stream) {
      each.answer.set_value(failure(stream.error()));
    } else if (each.request.has_take_socket() && sockets.size() >= max_connections) {
      os::reset_on_close(each.socket.get());
      carrier.send(close_frame(*stream, to_reply({code::LIMIT, "too many connections"})));
      each.answer.set_value(pb::MachineReply());
    } else if (each.socket) {
      const auto answer = std::make_shared<decltype(each.answer)>(std::move(each.answer));
      sockets.join(*stream, std::move(each.socket), {.on_end = [answer](const result<>& outcome) {
        answer->set_value(outcome.map([] { return pb::MachineReply(); }));
      }});
    } else {
      under_way_.emplace(*stream, std::move(each));
    }
  }
  return {};
}

result<> machine_link::receive(os::link& carrier, os::tunnels& sockets) {
  constexpr int frames_per_turn = 256;
  for (int count = 0;; ++count) {
    const auto next = count < frames_per_turn ? carrier.receive() : carrier.next();
    if (!next)
      return fail(code::SANDBOX_LOST, next.error().code == code::INTERRUPTED
                                          ? "its machine has ended"
                                          : "its machine failed: " + next.error().message);
    if (carrier.is_flooded()) return fail(code::SANDBOX_LOST, "its machine does not read");
    if (!*next) return {};
    is_working_ = !under_way_.empty();
    const frame& arrived = **next;
    last_heard_ = os::clock::now();
    if (sockets.deliver(arrived)) continue;
    if (arrived.stream == watching_) {
      carrier.consumed(watching_, arrived.cost());
      if (console_) console_->read();  // So that its last words will find room.
      const std::lock_guard lock(mutex_);
      usage_ = parse<pb::Usage>(arrived).value_or(usage_);
    } else if (arrived.kind == frame_kind::close) {
      auto reply = parse<pb::MachineReply>(arrived);
      if (reply && reply->has_error()) reply = failure(to_error(reply->error()));
      is_working_ = under_way_.size() > under_way_.count(arrived.stream);
      if (auto asked = under_way_.extract(arrived.stream))
        asked.mapped().answer.set_value(std::move(reply));
    }
  }
}

void machine_link::end(const error& cause) {
  const std::string last_words = console_ ? console_->read() : "";
  const std::lock_guard lock(mutex_);
  problem_ = {cause.code,
              concat(cause.message, last_words.empty() ? "" : concat(" (", last_words, ')'))};
  for (order& each : std::exchange(orders_, {})) each.answer.set_value(failure(*problem_));
  for (auto& [stream, each] : std::exchange(under_way_, {}))
    each.answer.set_value(failure(*problem_));
}

}  // namespace space
