#pragma once

#include <map>
#include <span>

#include "messages/scheduling.pb.h"

namespace space::cluster {

/// Tells whose lease has surely run out, with no clock in common. Pure: the time is passed in.
///
/// A node counts its lease from before it sends a beat, and this from after the beat is seen.
class lease_watch {
 public:
  /// Looks that are further apart count for nothing: the others may have been cut off as we were.
  explicit lease_watch(int64_t longest_gap_ms) : longest_gap_ms_(longest_gap_ms) {}

  std::vector<pb::NodeRecord> find_lapsed(std::span<const pb::NodeRecord> nodes, int64_t now_ms) {
    if (now_ms - std::exchange(last_look_ms_, now_ms) > longest_gap_ms_) seen_.clear();
    std::vector<pb::NodeRecord> lapsed;
    const auto before = std::exchange(seen_, {});
    for (const pb::NodeRecord& node : nodes) {
      if (node.epoch() == 0) continue;
      const auto known = before.find({node.epoch(), node.beat()});
      const int64_t since_ms = known == before.end() ? now_ms : known->second;
      seen_[{node.epoch(), node.beat()}] = since_ms;
      // A tenth more, for clocks that drift and a fence that takes a moment.
      if (std::cmp_greater(now_ms - since_ms, node.lease_ms() * 11 / 10)) lapsed.push_back(node);
    }
    return lapsed;
  }

 private:
  int64_t longest_gap_ms_;
  int64_t last_look_ms_ = 0;
  std::map<std::pair<uint64_t, uint64_t>, int64_t> seen_;
};

}  // namespace space::cluster
