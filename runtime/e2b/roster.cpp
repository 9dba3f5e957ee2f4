#include "runtime/e2b/roster.hpp"

#include <sys/socket.h>

namespace space::e2b {
namespace {

constexpr size_t max_strangers = 256;
constexpr size_t max_resting = 1024;
constexpr size_t max_at_work_for_party = 512;
constexpr size_t max_at_work = 2048;

}  // namespace

/// The oldest of the origin with the most makes room, so those who stall shut out no one.
uint64_t roster::join(queue& line, waiter added, size_t most) {
  if (line.size() >= most) {
    std::map<std::string_view, size_t> crowds;
    for (const auto& [ticket, each] : line) ++crowds[each.origin];
    const auto leaving = std::ranges::max_element(
        line, {}, [&](const auto& each) { return crowds[each.second.origin]; });
    ::shutdown(leaving->second.socket, SHUT_RDWR);
    line.erase(leaving);
  }
  line[++last_ticket_] = std::move(added);
  return last_ticket_;
}

roster::seat::seat(roster& all, os::unique_fd socket, const std::string& origin)
    : all_(all), socket_(std::move(socket)) {
  const std::lock_guard lock(all_.mutex_);
  ticket_ = all_.join(all_.strangers_, {socket_.get(), origin}, max_strangers);
}

roster::seat::~seat() {
  const std::lock_guard lock(all_.mutex_);
  stand_up();
}

void roster::seat::stand_up() {
  all_.strangers_.erase(ticket_);
  all_.resting_.erase(ticket_);
  if (!is_at_work()) return;
  if (--all_.at_work_[party_] == 0) all_.at_work_.erase(party_);
  --all_.all_at_work_;
  party_.clear();
}

result<> roster::seat::work_for(const std::string& party) {
  const std::lock_guard lock(all_.mutex_);
  if (all_.all_at_work_ >= max_at_work)
    return fail(code::LIMIT, "this node already serves ", max_at_work, " requests at once");
  if (all_.at_work_[party] >= max_at_work_for_party)
    return fail(code::LIMIT, "you already have ", max_at_work_for_party, " requests under way");
  stand_up();
  party_ = party;
  ++all_.at_work_[party_];
  ++all_.all_at_work_;
  return {};
}

void roster::seat::rest() {
  const std::lock_guard lock(all_.mutex_);
  waiter own{socket_.get(), party_};
  stand_up();
  ticket_ = all_.join(all_.resting_, std::move(own), max_resting);
}

}  // namespace space::e2b
