#include "guest/process_table.hpp"

#include <malloc.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "runtime/os/units.hpp"

namespace space::guest {
namespace {

constexpr size_t max_live = 1000;
constexpr size_t max_finished_background = 1000;
constexpr size_t max_log_bytes = 64 * mebibyte;

// A finished foreground command is kept only for a client that was cut off just then.
constexpr size_t max_finished_foreground = 64;
constexpr auto foreground_memory = std::chrono::seconds(40);

}  // namespace

process_table::process_table(shepherd_pool shepherds, os::unique_fd child_signals)
    : shepherds_(std::move(shepherds)), child_signals_(std::move(child_signals)) {}

result<std::shared_ptr<process>> process_table::start(pb::Exec request) {
  if (spent_.contains(request.token())) {
    return fail(code::WRONG_STATE,
                "the command has run, but its result was lost while the connection was down");
  }
  if (live_.size() >= max_live) {
    return fail(code::LIMIT, "the sandbox already has ", max_live, " commands running");
  }
  const uint64_t id = ++last_id_;
  if (!request.token().empty()) tokens_[request.token()] = id;
  live_.push_back(processes_[id] = std::make_shared<process>(id, std::move(request), shepherds_));
  return live_.back();
}

result<std::shared_ptr<process>> process_table::find(uint64_t id) const {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return fail(code::NOT_FOUND, "the session has no process ", id);
  return found->second;
}

std::shared_ptr<process> process_table::find_token(const std::string& token) const {
  const auto found = tokens_.find(token);
  return found == tokens_.end() ? nullptr : processes_.at(found->second);
}

pb::ProcessList process_table::list() const {
  pb::ProcessList listed;
  for (const auto& [id, command] : processes_) {
    if (command->is_transfer() || (command->is_over() && !command->is_background())) continue;
    pb::Process& entry = *listed.add_processes() = command->info();
    entry.set_output_bytes(command->io.log.end());
  }
  return listed;
}

void process_table::advance(os::poll_set& waits) {
  const auto now = os::clock::now();
  std::erase_if(live_, [this](const std::shared_ptr<process>& command) {
    if (!command->is_over() || command->is_held() || command->is_being_killed()) return false;
    auto& finished = command->is_background() ? finished_background_ : finished_foreground_;
    finished.push_back(command->info().id());
    finished_log_bytes_ += command->io.log.weight();
    return true;
  });
  forget_old(waits, now);
  spent_.forget_old(waits, now);
  bound_logs();
  for (const auto& command : live_) command->advance(waits, now);
  waits.watch(child_signals_.get(), POLLIN, [this] { reap(); });
}

void process_table::reap() {
  signalfd_siginfo signal{};
  std::ignore = ::read(child_signals_.get(), &signal, sizeof signal);
  for (;;) {
    siginfo_t child{};
    if (::waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | __WALL) != 0) return;
    if (child.si_pid == 0) return;
    if (child.si_code == CLD_STOPPED || child.si_code == CLD_TRAPPED) {
      if (shepherds_.is_shepherd(child.si_pid)) ::kill(child.si_pid, SIGCONT);
    } else if (shepherds_.is_shepherd(child.si_pid)) {
      shepherds_.on_reaped(child.si_pid);
    } else {
      const pb::Exit exit = exit_of_child(child.si_code, child.si_status);
      for (const auto& command : live_) command->on_orphan_ended(child.si_pid, exit);
    }
  }
}

void process_table::forget_old(os::poll_set& waits, os::clock::time_point now) {
  const auto forget_oldest = [this, now](std::deque<uint64_t>& finished) {
    const std::shared_ptr<process> command = processes_.extract(finished.front()).mapped();
    finished.pop_front();
    tokens_.erase(command->token());
    spent_.add(command->token(), now);
    finished_log_bytes_ -= command->io.log.weight();
  };
  while (finished_background_.size() > max_finished_background) forget_oldest(finished_background_);
  while (finished_foreground_.size() > max_finished_foreground) forget_oldest(finished_foreground_);
  while (!finished_foreground_.empty()) {
    const auto due = processes_.at(finished_foreground_.front())->ended_at() + foreground_memory;
    if (now < due) return waits.wake_by(due);
    forget_oldest(finished_foreground_);
    if (finished_foreground_.empty()) ::malloc_trim(0);
  }
}

// The guest stands outside the sandbox's memory limit, so it keeps a limit of its own.
void process_table::bound_logs() {
  size_t total = finished_log_bytes_;
  for (const auto& command : live_) total += command->is_held() ? 0 : command->io.log.weight();
  while (total > max_log_bytes) {
    const auto urge_to_trim = [](const auto& entry) {
      const process& command = *entry.second;
      const size_t weight = command.is_held() ? 0 : command.io.log.weight();
      return std::pair(weight > 0 && command.is_over() && !command.is_background(), weight);
    };
    const auto& chosen = std::ranges::max_element(processes_, {}, urge_to_trim)->second;
    const size_t before = chosen->io.log.weight();
    if (before == 0 || chosen->is_held()) return;
    chosen->io.log.trim(before / 2);
    const size_t freed = before - chosen->io.log.weight();
    total -= freed;
    if (std::ranges::count(live_, chosen) == 0) finished_log_bytes_ -= freed;
  }
}

}  // namespace space::guest
