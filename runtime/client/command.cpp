#include "runtime/client/command.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <vector>

#include "runtime/client/connection.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

constexpr auto reconnect_patience = 30s;
constexpr auto silent_patience = 1s;
constexpr auto shortest_pause = 20ms;
constexpr auto longest_pause = 500ms;

/// Whether sending `request` a second time is harmless.
bool can_repeat(const pb::Request& request) {
  return request.has_session_call() || request.has_list_sessions() ||
         request.has_inspect_session() || request.has_remove_session() ||
         request.has_keep_session() || request.has_change_state() || request.has_list_snapshots() ||
         request.has_list_templates() || request.has_diagnose() || request.has_admin_access() ||
         request.has_list_secrets() || request.has_list_keys() || request.has_verify_audit() ||
         !request.create_session().token().empty() || !request.branch().token().empty() ||
         !request.take_snapshot().token().empty() || !request.rollback().token().empty();
}

/// By two clocks: the steady one stands still while the host sleeps, and the other can be set back.
struct past_moment {
  clock::time_point steady = clock::now();
  int64_t unix_ms = unix_ms_now();

  /// Above zero, and never too few.
  uint64_t ms_ago() const {
    const auto awake = std::chrono::floor<std::chrono::milliseconds>(clock::now() - steady);
    return std::max<int64_t>(awake.count(), unix_ms_now() - unix_ms) + 1;
  }
};

/// Input that the guest may not have received yet.
class recent_input {
 public:
  void push(const bytes& data) {
    pieces_.push_back(data);
    weight_ += data_frame(0, channel::input, data).cost();
    while (weight_ > 2 * stream_window) {
      weight_ -= data_frame(0, channel::input, pieces_.front()).cost();
      start_ += pieces_.front().size();
      pieces_.pop_front();
    }
  }

  std::vector<bytes> from(uint64_t offset) const {
    std::vector<bytes> missing;
    uint64_t skip = offset - std::min(offset, start_);
    for (const bytes& piece : pieces_) {
      if (skip < piece.size()) missing.push_back(piece.after(skip));
      skip -= std::min<uint64_t>(skip, piece.size());
    }
    return missing;
  }

 private:
  std::deque<bytes> pieces_;
  uint64_t start_ = 0;
  size_t weight_ = 0;
};

}  // namespace

struct command::state {
  struct unread_chunk {
    output_chunk chunk;
    size_t cost;  // Zero if it came on an earlier stream.
  };

  std::shared_ptr<connection> node;
  pb::Request request;
  std::shared_ptr<client_link> link;  // Null between two attempts.
  uint32_t stream = 0;
  std::function<void(const std::string&)> notify;
  std::function<void(const pb::Lifecycle&)> report_lifecycle;

  std::deque<unread_chunk> unread;
  uint64_t output_offset = 0;
  recent_input input;
  uint64_t input_base = 0;  // What others had written before we attached.
  bool input_ended = false;
  std::optional<pb::Started> started;
  std::optional<pb::Reply> reply;

  bool resuming = false;  // Until the new stream's Started says where the input stands.
  std::vector<pb::Event> deferred_events;
  std::optional<clock::time_point> interrupted_at;
  clock::time_point retry_at;
  bool told_of_wait = false;
  int times_sent = 0;
  past_moment first_sent;

  ~state() { leave_stream(); }

  void notice(const std::string& text) const {
    if (notify) notify(text);
  }

  result<> open_stream() {
    auto current = SPACE_TRY(node->link());
    if (request.has_session_call()) {
      pb::SessionCall& call = *request.mutable_session_call();
      call.set_hold(node->held_sessions.contains(call.session()));
      const bool may_have_run = times_sent > 0 && call.request().has_exec() && !started;
      call.set_first_sent_ms_ago(may_have_run ? first_sent.ms_ago() : 0);
    }
    if (times_sent == 0) first_sent = {};
    stream = SPACE_TRY(current->wire.open(request));
    ++times_sent;
    link = std::move(current);
    link->inboxes[stream];
    link->wire.flush();
    return {};
  }

  void leave_stream() {
    if (!link) return;
    link->wire.send(close_frame(stream, done_reply()));
    link->wire.flush();
    link->inboxes.erase(stream);
    link = nullptr;
    for (unread_chunk& waiting : unread) waiting.cost = 0;
  }

  void send_event(const pb::Event& event) {
    if (resuming) {
      deferred_events.push_back(event);
    } else if (link) {
      link->wire.send(event_frame(stream, event));
    }
  }

  void send_end_of_input() {
    pb::Event event;
    event.mutable_end_input();
    send_event(event);
  }

  /// Prepares the next attempt, or gives up with `cause`.
  result<> interrupted(const error& cause) {
    const bool has_answered = link && !link->broken;
    leave_stream();
    if (cause.code != code::INTERRUPTED) return failure(cause);
    if (!can_repeat(request)) return within(cause, "spaced did not answer");
    const auto now = clock::now();
    if (!interrupted_at) interrupted_at = now;
    if (now - *interrupted_at > reconnect_patience) return failure(cause);
    if (now - *interrupted_at > silent_patience && !std::exchange(told_of_wait, true)) {
      notice("lost the connection to spaced; waiting for it to come back");
    }
    if (has_answered && now - *interrupted_at > silent_patience) node->move_on();
    const auto pause = (now - *interrupted_at) / 20;
    retry_at = now + std::clamp<clock::duration>(pause, shortest_pause, longest_pause);
    resuming = true;
    if (!request.has_session_call()) return {};
    pb::GuestRequest& asked = *request.mutable_session_call()->mutable_request();
    if (asked.has_attach()) asked.mutable_attach()->set_offset(output_offset);
    if (asked.has_exec()) {
      asked.mutable_exec()->set_offset(output_offset);
      asked.mutable_exec()->set_was_started(started.has_value());
    }
    return {};
  }

  void on_started(const pb::Started& news) {
    if (!started && request.session_call().request().has_attach()) input_base = news.input_offset();
    started = news;
    interrupted_at.reset();
    if (!std::exchange(resuming, false)) return;
    for (bytes& piece : input.from(news.input_offset() - input_base)) {
      link->wire.send(data_frame(stream, channel::input, std::move(piece)));
    }
    if (input_ended) send_end_of_input();
    for (const pb::Event& event : std::exchange(deferred_events, {})) send_event(event);
  }

  result<> accept(frame arrived) {
    const size_t cost = arrived.cost();
    if (arrived.kind == frame_kind::data) {
      output_offset += arrived.payload.size();
      unread.push_back({{arrived.channel, std::move(arrived.payload)}, cost});
    } else if (arrived.kind == frame_kind::event) {
      link->wire.consumed(stream, cost);
      const auto event = SPACE_TRY(parse<pb::Event>(arrived));
      if (event.has_started()) on_started(event.started());
      if (event.has_lifecycle() && report_lifecycle) report_lifecycle(event.lifecycle());
      if (event.has_notice()) notice(event.notice());
      if (event.has_skipped_bytes()) {
        output_offset += event.skipped_bytes();
        notice(concat(format_size(event.skipped_bytes()), " of output has left the log"));
      }
    } else if (arrived.kind == frame_kind::close) {
      auto last = SPACE_TRY(parse<pb::Reply>(arrived));
      if (request.has_remove_session() && times_sent > 1 && last.error().code() == code::NOT_FOUND)
        last = done_reply();  // An earlier attempt went through.
      if (last.has_error()) return interrupted(to_error(last.error()));
      reply = std::move(last);
      leave_stream();
    }
    return {};
  }

  int reconnect_pause_ms() const {
    if (reply || link) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(retry_at - clock::now());
    return static_cast<int>(std::max(left, 0ms).count());
  }

  result<> wait(std::span<pollfd> others) {
    if (reply) return {};
    if (link) {
      const bool has_news = link->broken || !link->inboxes[stream].empty();
      link->wait(others, has_news ? 0 : -1);
    } else {
      ::poll(others.data(), others.size(), reconnect_pause_ms());
    }
    return advance();
  }

  result<> advance() {
    if (reply || reconnect_pause_ms() > 0) return {};
    if (!link) {
      const auto opened = open_stream();
      return opened ? opened : interrupted(opened.error());
    }
    if (auto& inbox = link->inboxes[stream]; !inbox.empty()) {
      for (frame& arrived : std::exchange(inbox, {})) SPACE_TRY(accept(std::move(arrived)));
    }
    if (link && link->broken) return interrupted(error(*link->broken));
    return {};
  }
};

command::command(std::unique_ptr<state> opened) : state_(std::move(opened)) {}
command::command(command&&) noexcept = default;
command& command::operator=(command&&) noexcept = default;
command::~command() = default;

result<command> command::open(std::shared_ptr<connection> link, pb::Request request) {
  auto fresh = std::make_unique<state>();
  fresh->node = std::move(link);
  fresh->request = std::move(request);
  fresh->output_offset = fresh->request.session_call().request().attach().offset();
  if (const auto opened = fresh->open_stream(); !opened) {
    SPACE_TRY(fresh->interrupted(opened.error()));
  }
  return command(std::move(fresh));
}

void command::on_notice(std::function<void(const std::string&)> handler) {
  state_->notify = std::move(handler);
}

void command::on_lifecycle(std::function<void(const pb::Lifecycle&)> handler) {
  state_->report_lifecycle = std::move(handler);
}

result<bool> command::write(std::string_view data) {
  while (!data.empty()) {
    // Waiting for the socket too keeps the queue short, and notices an early end.
    while (!reply() && (!has_input_room() || state_->link->wire.wants_to_write())) {
      SPACE_TRY(wait());
    }
    if (reply()) return false;
    offer_input(data);
  }
  return true;
}

result<std::optional<output_chunk>> command::read() {
  while (state_->unread.empty() && !reply()) SPACE_TRY(wait());
  return take_output();
}

result<command_result> command::finish() {
  end_input();
  command_result collected;
  while (const auto chunk = SPACE_TRY(read())) {
    (chunk->channel == channel::errors ? collected.errors : collected.output) += chunk->data.view();
  }
  collected.exit = reply().value_or(pb::Reply()).exit();
  return collected;
}

result<> command::wait(std::span<pollfd> others) {
  for (pollfd& other : others) other.revents = 0;
  // Room that a flush makes is news to the caller, and nothing else might wake it.
  if (state_->link && state_->link->wire.wants_to_write()) {
    state_->link->wire.flush();
    if (!state_->link->wire.wants_to_write()) return {};
  }
  return state_->wait(others);
}

result<> command::advance() { return state_->advance(); }

int command::reconnect_pause_ms() const { return state_->reconnect_pause_ms(); }

std::optional<output_chunk> command::take_output() {
  if (state_->unread.empty()) return std::nullopt;
  state::unread_chunk first = std::move(state_->unread.front());
  state_->unread.pop_front();
  if (state_->link) {
    state_->link->wire.consumed(state_->stream, first.cost);
    state_->link->wire.flush();
  }
  return std::move(first.chunk);
}

bool command::has_input_room() const {
  return state_->link && !state_->resuming && state_->link->wire.has_room(state_->stream);
}

void command::queue_input(bytes data) {
  if (data.empty()) return;
  state_->input.push(data);
  if (!state_->link || state_->resuming) return;
  state_->link->wire.send(data_frame(state_->stream, channel::input, std::move(data)));
  state_->link->wire.flush();
}

void command::offer_input(std::string_view& data) {
  while (!data.empty() && has_input_room()) {
    const std::string_view piece = data.substr(0, max_data_bytes);
    queue_input(bytes::copy_of(piece));
    data.remove_prefix(piece.size());
  }
}

void command::end_input() {
  const bool has_input = !state_->request.session_call().request().exec().no_input();
  if (has_input && !std::exchange(state_->input_ended, true)) state_->send_end_of_input();
}

void command::send(const pb::Event& event) {
  state_->send_event(event);
  if (state_->link) state_->link->wire.flush();
}

const std::optional<pb::Started>& command::started() const { return state_->started; }
const std::optional<pb::Reply>& command::reply() const { return state_->reply; }

}  // namespace space
