// The Markdown table. Each line sets SPACE beside one peer.
#pragma once

#include <optional>
#include <string>

#include "bench/sampling.hpp"

namespace space::bench {

struct target {
  enum class bound { at_most, at_least };
  bound kind;
  double limit;
};

inline target at_most(double limit) { return {target::bound::at_most, limit}; }
inline target at_least(double limit) { return {target::bound::at_least, limit}; }

struct figures {
  std::string median;
  std::string p99;
};

struct report_line {
  std::string work;
  figures ours;
  pool_claims claims;
  std::string peer;
  figures theirs;
  double score = 0;  // What the target bounds: usually a ratio.
  std::string unit;
  std::optional<target> goal;
};

constexpr const char* times_the_time = "× the time";
constexpr const char* times_the_speed = "× the speed";

/// Three significant digits, or all before the point.
std::string rounded(double value);

void print_header();
void print_line(const report_line& line);

/// A figure that has no peer.
void print_amount(const std::string& work, double amount, const char* unit, target goal);

/// Compares medians: as times if the target is `at_most`, or else as speeds. With
/// `bytes_per_sample`, the figures are shown as throughput.
void print_comparison(const std::string& work, const measurement& ours, const measurement& theirs,
                      std::optional<target> goal, uint64_t bytes_per_sample = 0);

}  // namespace space::bench
