#pragma once

#include <algorithm>

#include "messages/api.pb.h"

namespace space::egress {

/// What a sandbox was refused while one command ran.
class denial_list {
 public:
  /// One with a count of zero is a guess, made before its connection has spoken. What that
  /// connection is then refused takes its place.
  void add(const pb::Denial& denial) {
    constexpr size_t max_denials = 32;
    const auto same = std::ranges::find_if(denials_, [&](const pb::Denial& had) {
      return had.destination() == denial.destination() &&
             (had.count() == 0 || denial.count() == 0 ||
              (had.rule() == denial.rule() && had.reason() == denial.reason()));
    });
    if (same != denials_.end() && same->count() == 0) {
      *same = denial;
    } else if (same != denials_.end()) {
      same->set_count(same->count() + denial.count());
    } else if (denials_.size() < max_denials) {
      denials_.push_back(denial);
    } else {
      left_out_ += denial.count();
    }
  }

  void withdraw_guess(const std::string& destination) {
    std::erase_if(denials_, [&](const pb::Denial& had) {
      return had.count() == 0 && had.destination() == destination;
    });
  }

  void report_in(pb::Exit& exit) const {
    for (const pb::Denial& each : denials_)
      (*exit.add_denials() = each).set_count(std::max<uint64_t>(each.count(), 1));
    exit.set_denials_left_out(left_out_);
  }

 private:
  std::vector<pb::Denial> denials_;
  uint64_t left_out_ = 0;
};

}  // namespace space::egress
