#include "runtime/node/memory_policy.hpp"

#include <algorithm>

#include "runtime/os/units.hpp"

namespace space {
namespace {

constexpr uint64_t first_guess = 2 * mebibyte;
constexpr uint64_t least_growth = mebibyte;
constexpr auto reservation_time = std::chrono::seconds(3);
constexpr auto deadlock_time = std::chrono::seconds(30);
constexpr size_t max_remembered_peaks = 4096;

}  // namespace

memory_policy::memory_policy(uint64_t budget)
    : budget_(budget),
      reserve_(std::clamp(budget / 10, 16 * mebibyte, gibibyte)),
      available_(budget) {}

result<> memory_policy::admit(const std::string& session, const std::string& kind_of_work,
                              uint64_t limit, time_point now) {
  while (!reservations_.empty() && reservations_.front().until <= now) reservations_.pop_front();
  uint64_t reserved = 0;
  for (const reservation& held : reservations_) reserved += held.bytes;
  // Only what others have reserved counts, so that a wrong guess never locks its own work out.
  if (available_ < reserve_ + reserved) {
    return fail(code::LIMIT, "the node is short of memory: ", format_size(available_), " of ",
                format_size(budget_), " is free and ", format_size(reserved),
                " of that is reserved; try again, or remove a session");
  }
  const auto known = peaks_.find(kind_of_work);
  const uint64_t guess = known == peaks_.end() ? first_guess : known->second;
  reservations_.push_back(
      {session, std::min({guess, limit, budget_ / 32}), now + reservation_time});
  return {};
}

void memory_policy::on_session_ended(const std::string& session, const std::string& kind_of_work,
                                     uint64_t peak) {
  std::erase_if(reservations_, [&](const reservation& held) { return held.session == session; });
  forget_frozen(session);
  if (peaks_.size() >= max_remembered_peaks) peaks_.clear();
  if (peak > 0) peaks_[kind_of_work] = peak;
}

uint64_t memory_policy::available_with(uint64_t host_available, uint64_t used_by_sandboxes) const {
  return std::min(host_available, budget_ - std::min(budget_, used_by_sandboxes));
}

bool memory_policy::wants_sizes(uint64_t host_available, uint64_t used_by_sandboxes) const {
  const uint64_t available = available_with(host_available, used_by_sandboxes);
  if (available < 2 * reserve_) return true;
  const auto [least, most] = std::minmax(used_by_sandboxes, used_at_last_sizes_);
  return available < budget_ / 2 && (last_sizes_.empty() || most - least >= reserve_ / 16);
}

std::optional<memory_policy::change> memory_policy::on_reading(uint64_t host_available,
                                                               uint64_t used_by_sandboxes,
                                                               sizes each, time_point now) {
  available_ = available_with(host_available, used_by_sandboxes);
  sizes before;
  if (!is_tight() || wants_sizes(host_available, used_by_sandboxes)) {
    before = std::exchange(last_sizes_, std::move(each));
    used_at_last_sizes_ = used_by_sandboxes;
  }
  const bool is_deadlocked = frozen_.size() > 1 && now - last_change_ > deadlock_time;
  if (!frozen_.empty() && (available_ >= 2 * reserve_ || is_deadlocked)) {
    let_through_ = is_deadlocked ? frozen_.front() : "";
    last_change_ = now;
    change thaw{frozen_.front(), false};
    frozen_.pop_front();
    return thaw;
  }
  if (!is_short()) return std::nullopt;

  std::optional<change> freeze;
  uint64_t fastest = least_growth;
  for (const auto& [session, size] : last_sizes_) {
    const uint64_t growth = size - std::min(size, before[session]);
    if (growth < fastest || session == let_through_ || std::ranges::count(frozen_, session) > 0)
      continue;
    fastest = growth;
    freeze = change{session, true};
  }
  if (freeze) {
    frozen_.push_back(freeze->session);
    last_change_ = now;
  }
  return freeze;
}

}  // namespace space
