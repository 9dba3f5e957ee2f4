#include "bench/report.hpp"

#include <array>
#include <charconv>
#include <cstdio>

#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

void print_cells(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) line += concat(' ', cell, " |");
  std::puts(line.c_str());
  std::fflush(stdout);
}

std::string hit_rate(const pool_claims& claims) {
  if (claims.total == 0) return "";
  return concat(claims.hits * 100 / claims.total, "% of ", claims.total);
}

figures figures_of(const measurement& record, uint64_t bytes_per_sample) {
  auto show = [bytes_per_sample](seconds time) {
    if (bytes_per_sample == 0) return rounded(time.count() * 1000) + " ms";
    return rounded(static_cast<double>(bytes_per_sample) / mebibyte / time.count()) + " MiB/s";
  };
  return {show(record.percentile(50)), show(record.percentile(99))};
}

}  // namespace

std::string rounded(double value) {
  std::array<char, 32> text{};
  const auto format = value < 100 ? std::chars_format::general : std::chars_format::fixed;
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, format, value < 100 ? 3 : 0).ptr};
}

void print_header() {
  const std::vector<std::string> titles{"work",   "SPACE median", "p99",   "pool hits", "peer",
                                        "median", "p99",          "ratio", "target",    "result"};
  print_cells(titles);
  print_cells(std::vector<std::string>(titles.size(), "---"));
}

void print_line(const report_line& line) {
  std::string goal;
  std::string verdict;
  if (line.goal) {
    const bool is_ceiling = line.goal->kind == target::bound::at_most;
    const bool met = is_ceiling ? line.score <= line.goal->limit : line.score >= line.goal->limit;
    goal = concat(is_ceiling ? "≤ " : "≥ ", rounded(line.goal->limit));
    verdict = met ? "met" : "**missed**";
  }
  print_cells({line.work, line.ours.median, line.ours.p99, hit_rate(line.claims), line.peer,
               line.theirs.median, line.theirs.p99, rounded(line.score) + line.unit, goal,
               verdict});
}

void print_amount(const std::string& work, double amount, const char* unit, target goal) {
  print_line({.work = work, .score = amount, .unit = unit, .goal = goal});
}

void print_comparison(const std::string& work, const measurement& ours, const measurement& theirs,
                      std::optional<target> goal, uint64_t bytes_per_sample) {
  const double time_ratio = ours.percentile(50) / theirs.percentile(50);
  const bool by_speed = !goal || goal->kind == target::bound::at_least;
  print_line({.work = work,
              .ours = figures_of(ours, bytes_per_sample),
              .claims = ours.claims,
              .peer = theirs.name,
              .theirs = figures_of(theirs, bytes_per_sample),
              .score = by_speed ? 1 / time_ratio : time_ratio,
              .unit = by_speed ? times_the_speed : times_the_time,
              .goal = goal});
}

}  // namespace space::bench
