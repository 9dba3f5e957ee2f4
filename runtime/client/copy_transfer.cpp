#include "runtime/client/copy_transfer.hpp"

#include <sys/signalfd.h>

#include <array>

#include "runtime/client/bulk_memory.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_error_bytes = 64 << 10;
constexpr size_t max_trailing_bytes = 1 << 20;

}  // namespace

held_signals::held_signals() {
  ::pthread_sigmask(SIG_BLOCK, nullptr, &previous_mask_);
  sigset_t held;
  ::sigemptyset(&held);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_DFL && ::sigismember(&previous_mask_, signal) == 0) {
      ::sigaddset(&held, signal);
    }
  }
  waiting_.reset(::signalfd(-1, &held, SFD_CLOEXEC));
  if (waiting_) ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
}

held_signals::~held_signals() { ::pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

result<> held_signals::check() const {
  pollfd waiting{fd(), POLLIN, 0};
  return ::poll(&waiting, 1, 0) == 1 ? fail(code::INTERRUPTED, "interrupted") : result<>();
}

result<transfer> transfer::start(client& node, const std::string& session,
                                 pb::Transfer::Direction direction,
                                 const std::vector<std::string>& arguments,
                                 const pb::Defaults& settings) {
  keep_freed_frames();
  pb::Exec request;
  *request.mutable_settings() = settings;
  request.mutable_transfer()->set_direction(direction);
  request.mutable_transfer()->mutable_arguments()->Add(arguments.begin(), arguments.end());
  request.set_no_input(direction == pb::Transfer::DOWNLOAD);
  return transfer(SPACE_TRY(node.exec(session, std::move(request))));
}

result<> transfer::write(std::string_view data) {
  const result<bool> taken = command_.write(data);
  if (taken.value_or(false)) return {};
  was_cut_off_ = true;
  if (!taken) lost_ = taken.error();
  return fail(code::INTERRUPTED, "the sandbox stopped reading");
}

result<std::string_view> transfer::read() {
  if (lost_) return failure(*lost_);
  for (;;) {
    if (std::optional<output_chunk> chunk = command_.take_output()) {
      block_ = std::move(chunk->data);
      if (chunk->channel == channel::output && !block_.empty()) return block_.view();
      errors_ += block_.view();
      errors_.erase(0, errors_.size() - std::min(errors_.size(), max_error_bytes));
    } else if (command_.reply()) {
      SPACE_TRY(verdict());
      return std::string_view();
    } else {
      std::array others{pollfd{interruption_, POLLIN, 0}};
      SPACE_TRY(command_.wait(others));
      if (others[0].revents != 0) return fail(code::INTERRUPTED, "interrupted");
    }
  }
}

result<> transfer::finish() {
  if (!lost_) command_.end_input();
  for (size_t trailing = 0; trailing <= max_trailing_bytes;) {
    const std::string_view block = SPACE_TRY(read());
    if (block.empty()) return {};
    trailing += block.size();
  }
  return fail(code::PROTOCOL, "the sandbox sent data after the end of the archive");
}

result<> transfer::finish_upload(const result<>& sent) {
  // After a failure too: the guest then removes the file that it was writing.
  result<> received = finish();
  if (was_cut_off_ && !received) return received;
  return sent ? received : sent;
}

std::vector<std::string> transfer::remarks() const {
  std::vector<std::string> lines;
  for (const std::string_view line : split(errors_, "\n")) lines.push_back(printable(line));
  return lines;
}

result<> transfer::verdict() const {
  const pb::Reply last = command_.reply().value_or(pb::Reply());
  const pb::Exit& exit = last.exit();
  const bool has_exited = last.has_exit() && exit.reason() == pb::Exit::EXITED;
  if (has_exited && exit.status() == 0) return {};
  if (has_exited && !remarks().empty()) {
    return fail(code::INVALID, "in the sandbox: ", remarks().back());
  }
  if (exit.has_out_of_memory()) return fail(code::LIMIT, "the sandbox ran out of memory");
  if (!exit.message().empty()) return fail(code::INVALID, "in the sandbox: ", exit.message());
  return fail(code::INTERRUPTED, "the sandbox's end of the copy stopped with status ",
              exit.status());
}

}  // namespace space
