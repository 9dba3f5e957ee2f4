#include "runtime/cli/progress_bar.hpp"

#include <termios.h>

#include <algorithm>

#include "runtime/cli/terminal.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

constexpr auto quiet_start = std::chrono::milliseconds(300);
constexpr auto redraw_interval = std::chrono::milliseconds(100);
constexpr uint64_t bar_width = 24;

void replace_line(std::string_view text) {
  std::ignore = os::write_all(STDERR_FILENO, concat('\r', text, "\x1b[K"));
}

std::string amount(uint64_t done, uint64_t total) {
  if (total == 0) return format_size(done);
  const uint64_t percent = std::min(done, total) * 100 / total;
  const uint64_t filled = percent * bar_width / 100;
  return concat('[', std::string(filled, '#'), std::string(bar_width - filled, '-'), "] ", percent,
                "% of ", format_size(total));
}

}  // namespace

progress_bar::progress_bar(std::string action)
    : action_(std::move(action)),
      on_terminal_(::isatty(STDERR_FILENO) == 1),
      next_draw_(started_ + quiet_start) {}

void progress_bar::update(uint64_t done_bytes, uint64_t total_bytes) {
  if (!on_terminal_ || clock::now() < next_draw_) return;
  next_draw_ = clock::now() + redraw_interval;
  if (in_background()) return;
  const double seconds = std::chrono::duration<double>(clock::now() - started_).count();
  const auto rate = static_cast<uint64_t>(static_cast<double>(done_bytes) / seconds);
  const std::string line =
      concat(action_, ' ', amount(done_bytes, total_bytes), ", ", format_size(rate), "/s");
  replace_line(line.substr(0, terminal_size().columns() - 1));
  drawn_ = true;
}

void progress_bar::erase() {
  if (std::exchange(drawn_, false)) replace_line("");
}

}  // namespace space::cli
