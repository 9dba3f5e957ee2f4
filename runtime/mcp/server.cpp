#include "runtime/mcp/server.hpp"

#include <sys/eventfd.h>

#include <array>
#include <csignal>
#include <thread>

#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"

namespace space::mcp {
namespace {

using namespace std::chrono_literals;

constexpr size_t max_workers = 32;
constexpr size_t max_waiting_calls = 1024;
constexpr auto renewal_interval = lease_time / 24;

/// After the end of stdin, for a client that is a pipeline. Others wait about two seconds for us.
constexpr auto closing_patience = 1000ms;

}  // namespace

result<> server::serve(int stop) {
  const result<> ended = read_requests(stop);
  pollfd stopped{stop, POLLIN, 0};
  finish_calls(::poll(&stopped, 1, 0) == 1 ? 0ms : closing_patience);
  return ended;
}

result<> server::read_requests(int stop) {
  std::vector<char> buffer(64 * kibibyte);
  auto renewed_at = std::chrono::system_clock::now();  // Unlike the steady one, it counts sleep.
  for (;;) {
    constexpr int longest_wait_ms = 60'000;
    std::array watched{pollfd{STDIN_FILENO, POLLIN, 0}, pollfd{stop, POLLIN, 0}};
    SPACE_SYS(::poll(watched.data(), watched.size(), longest_wait_ms), "wait for a request");
    if (watched[1].revents != 0) return {};
    if (const auto now = std::chrono::system_clock::now(); now - renewed_at > renewal_interval) {
      renewed_at = now;
      owned_.renew_leases();
    }
    if (watched[0].revents == 0) continue;
    const size_t count =
        SPACE_SYS(::read(STDIN_FILENO, buffer.data(), buffer.size()), "read stdin");
    receive(count == 0 ? "\n" : std::string_view(buffer.data(), count));
    if (count == 0) return {};
  }
}

void server::receive(std::string_view piece) {
  for (;;) {
    const size_t newline = piece.find('\n');
    if (!is_line_too_long_) line_ += piece.substr(0, newline);
    if (line_.size() > max_message_bytes) {
      is_line_too_long_ = true;
      line_.clear();
      send(refusal_line({}, "a message is at most " + format_size(max_message_bytes)));
    }
    if (newline == piece.npos) return;
    dispatch(protocol_.receive(std::exchange(line_, {})));
    is_line_too_long_ = false;
    piece.remove_prefix(newline + 1);
  }
}

void server::dispatch(protocol::action action) {
  if (auto* request = std::get_if<tool_request>(&action)) {
    enqueue(std::move(*request));
  } else if (const auto* notice = std::get_if<cancellation_notice>(&action)) {
    const std::lock_guard lock(mutex_);
    cancel(notice->id_json);
  } else if (const direct_reply& line = std::get<direct_reply>(action); !line.empty()) {
    send(line);
  }
}

void server::enqueue(tool_request request) {
  std::unique_lock lock(mutex_);
  const auto has_its_id = [&](const tool_request& other) {
    return other.id.json == request.id.json;
  };
  if (under_way_.contains(request.id.json) || std::ranges::any_of(waiting_, has_its_id)) {
    lock.unlock();
    return send(refusal_line(request.id, "a call with this id is still under way"));
  }
  if (workers_ < max_workers && workers_ <= waiting_.size() + under_way_.size()) {
    if (const int cancellation = ::eventfd(0, EFD_CLOEXEC); cancellation >= 0) {
      std::thread([this, cancellation] { work(cancellation); }).detach();
      ++workers_;
    }
  }
  if (workers_ == 0 || waiting_.size() >= max_waiting_calls) {
    lock.unlock();
    return send(answer_line(request.id, {"too many calls at once; try again later", true}));
  }
  waiting_.push_back(std::move(request));
  lock.unlock();
  has_work_.notify_one();
}

/// The caller holds the mutex.
void server::cancel(const std::string& id) {
  std::erase_if(waiting_, [&](const tool_request& request) { return request.id.json == id; });
  const auto found = under_way_.find(id);
  if (found != under_way_.end() && !std::exchange(found->second.is_cancelled, true)) {
    ::eventfd_write(found->second.cancellation, 1);
  }
}

void server::finish_calls(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  has_finished_.wait_for(lock, patience, [this] {
    return waiting_.empty() && under_way_.empty() && unsent_answers_ == 0;
  });
  waiting_.clear();
  for (const auto& [id, call] : under_way_) cancel(id);
  // What a call is making must be known before all is removed.
  has_finished_.wait(lock, [this] { return under_way_.empty(); });
}

void server::work(int cancellation) {
  std::optional<client> node;
  std::unique_lock lock(mutex_);
  for (;;) {
    has_work_.wait(lock, [this] { return !waiting_.empty(); });
    const tool_request request = std::move(waiting_.front());
    waiting_.pop_front();
    under_way_[request.id.json] = {cancellation};
    lock.unlock();
    const answer given = carry_out(request, node, cancellation);
    lock.lock();
    if (under_way_.extract(request.id.json).mapped().is_cancelled) {
      eventfd_t count = 0;
      ::eventfd_read(cancellation, &count);
    } else {
      ++unsent_answers_;
      has_finished_.notify_all();
      lock.unlock();
      send(answer_line(request.id, given));
      lock.lock();
      --unsent_answers_;
    }
    has_finished_.notify_all();
  }
}

answer server::carry_out(const tool_request& request, std::optional<client>& node,
                         int cancellation) {
  if (!node) {
    result<client> connected = client::connect();
    if (!connected) return {connected.error().message, true};
    node = std::move(*connected);
  }
  result<answer> given = request.chosen->carry_out({*node, owned_, request.given, cancellation});
  if (given) return std::move(*given);
  answer failed{given.error().message, true};
  if (given.error().code == code::NOT_FOUND && owned_.notice_loss(*node)) {
    add_note(failed.text,
             "the main session is gone, with its files; the next call makes a new one");
  }
  return failed;
}

void server::send(std::string_view line) {
  const std::lock_guard lock(sending_);
  while (!line.empty()) {
    const ssize_t count = ::write(STDOUT_FILENO, line.data(), line.size());
    if (count >= 0) {
      line.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      pollfd room{STDOUT_FILENO, POLLOUT, 0};
      ::poll(&room, 1, -1);
    } else {
      ::kill(::getpid(), SIGTERM);  // The client has gone.
      return;
    }
  }
}

}  // namespace space::mcp
