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
constexpr auto progress_interval = 1000ms;
constexpr auto renewal_interval = lease_time / 24;

/// After the end of stdin, for a client that is a pipeline. Others wait about two seconds for us.
constexpr auto closing_patience = 1000ms;

bool await_output_room(int timeout_ms) {
  pollfd room{STDOUT_FILENO, POLLOUT, 0};
  return ::poll(&room, 1, timeout_ms) == 1;
}

void write_line(std::string_view line) {
  while (!line.empty()) {
    const ssize_t count = ::write(STDOUT_FILENO, line.data(), line.size());
    if (count >= 0) {
      line.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      await_output_room(-1);
    } else {
      ::kill(::getpid(), SIGTERM);  // The client has gone.
      return;
    }
  }
}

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
    report_progress();
    const auto longest_wait = progress_due_ ? progress_interval : 60'000ms;
    std::array watched{pollfd{STDIN_FILENO, POLLIN, 0}, pollfd{stop, POLLIN, 0}};
    SPACE_SYS(::poll(watched.data(), watched.size(), static_cast<int>(longest_wait.count())),
              "wait for a request");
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
      respond(nullptr, refusal_line({}, "a message is at most " + format_size(max_message_bytes)));
    }
    if (newline == piece.npos) return;
    dispatch(protocol_.receive(std::exchange(line_, {})));
    is_line_too_long_ = false;
    piece.remove_prefix(newline + 1);
  }
}

void server::dispatch(protocol::received messages) {
  const shared_batch among =
      messages.is_batch ? std::make_shared<batch>(batch{messages.actions.size()}) : nullptr;
  for (protocol::action& action : messages.actions) {
    if (auto* request = std::get_if<tool_request>(&action)) {
      enqueue({std::move(*request), among});
    } else if (const auto* notice = std::get_if<cancellation_notice>(&action)) {
      cancel(notice->id_json);
      respond(among, "");
    } else {
      respond(among, std::move(std::get<direct_reply>(action)));
    }
  }
}

void server::enqueue(waiting_call call) {
  const request_id id = call.request.id;
  std::unique_lock lock(mutex_);
  const auto has_its_id = [&](const waiting_call& other) {
    return other.request.id.json == id.json;
  };
  if (under_way_.contains(id.json) || std::ranges::any_of(waiting_, has_its_id)) {
    lock.unlock();
    return respond(call.among, refusal_line(id, "a call with this id is still under way"));
  }
  if (workers_ < max_workers && workers_ <= waiting_.size() + under_way_.size()) {
    if (const int cancellation = ::eventfd(0, EFD_CLOEXEC); cancellation >= 0) {
      std::thread([this, cancellation] { work(cancellation); }).detach();
      ++workers_;
    }
  }
  if (workers_ == 0 || waiting_.size() >= max_waiting_calls) {
    lock.unlock();
    return respond(call.among, answer_line(id, {"too many calls at once; try again later", true}));
  }
  if (!call.request.progress_token.empty() && !progress_due_)
    progress_due_ = clock::now() + progress_interval;
  waiting_.push_back(std::move(call));
  lock.unlock();
  has_work_.notify_one();
}

void server::call_under_way::cancel() {
  if (!std::exchange(is_cancelled, true)) ::eventfd_write(cancellation, 1);
}

void server::cancel(const std::string& id) {
  std::unique_lock lock(mutex_);
  if (const auto found = under_way_.find(id); found != under_way_.end()) found->second.cancel();
  const auto unstarted = std::ranges::find_if(
      waiting_, [&](const waiting_call& call) { return call.request.id.json == id; });
  if (unstarted == waiting_.end()) return;
  const shared_batch among = unstarted->among;
  waiting_.erase(unstarted);
  lock.unlock();
  respond(among, "");
}

// Clients give up on a call that stays silent, often sooner than its command's timeout. The mutex
// keeps progress from following its answer, so a line is left out if writing it would block.
void server::report_progress() {
  const auto now = clock::now();
  if (!progress_due_ || now < *progress_due_) return;
  const std::lock_guard lock(mutex_);
  progress_due_ = now + progress_interval;
  if (under_way_.empty() && waiting_.empty()) progress_due_.reset();
  const std::unique_lock turn(sending_, std::try_to_lock);
  for (auto& [id, call] : under_way_) {
    const auto elapsed = std::chrono::round<std::chrono::seconds>(now - call.began);
    if (call.progress_token.empty() || call.is_cancelled || elapsed <= call.reported) continue;
    if (!turn || !await_output_room(0)) return;
    call.reported = elapsed;
    write_line(progress_line(call.progress_token, elapsed));
  }
}

void server::finish_calls(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  has_finished_.wait_for(lock, patience, [this] {
    return waiting_.empty() && under_way_.empty() && unsent_answers_ == 0;
  });
  waiting_.clear();
  for (auto& [id, call] : under_way_) call.cancel();
  // What a call is making must be known before all is removed.
  has_finished_.wait(lock, [this] { return under_way_.empty(); });
}

void server::work(int cancellation) {
  std::optional<client> node;
  std::unique_lock lock(mutex_);
  for (;;) {
    has_work_.wait(lock, [this] { return !waiting_.empty(); });
    const auto [request, among] = std::move(waiting_.front());
    waiting_.pop_front();
    under_way_[request.id.json] = {cancellation, request.progress_token};
    lock.unlock();
    const answer given = carry_out(request, node, cancellation);
    lock.lock();
    const bool is_cancelled = under_way_.extract(request.id.json).mapped().is_cancelled;
    if (eventfd_t count = 0; is_cancelled) ::eventfd_read(cancellation, &count);
    ++unsent_answers_;
    has_finished_.notify_all();
    lock.unlock();
    respond(among, is_cancelled ? "" : answer_line(request.id, given));
    lock.lock();
    --unsent_answers_;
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
  if (!request.chosen->is_read_only) owned_.may_hold_work = true;
  result<answer> given = request.chosen->carry_out({*node, owned_, request.given, cancellation});
  if (given) return std::move(*given);
  answer failed{given.error().message, true};
  if (given.error().code == code::NOT_FOUND && owned_.notice_loss(*node)) {
    add_note(failed.text,
             "the main session is gone, with its files; the next call makes a new one");
  }
  return failed;
}

void server::respond(const shared_batch& among, std::string line) {
  if (!among && line.empty()) return;
  const std::lock_guard lock(sending_);
  if (!among) return write_line(line);
  if (!line.empty()) among->answers.push_back(std::move(line));
  if (--among->messages_left == 0 && !among->answers.empty())
    write_line(batch_line(among->answers));
}

}  // namespace space::mcp
