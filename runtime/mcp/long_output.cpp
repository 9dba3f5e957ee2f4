#include "runtime/mcp/long_output.hpp"

#include "runtime/os/units.hpp"

namespace space::mcp {
namespace {

constexpr size_t shown_start_bytes = max_shown_bytes / 3;
constexpr size_t shown_end_bytes = max_shown_bytes - shown_start_bytes;
constexpr size_t max_kept_bytes = 16 * mebibyte;
constexpr size_t max_store_bytes = 64 * mebibyte;
constexpr size_t max_continuation_bytes = 3;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

/// Cut after a line, unless that would drop much.
std::string_view shown_start(std::string_view text) {
  text = whole_characters(text, shown_start_bytes);
  const size_t newline = text.rfind('\n');
  return newline != text.npos && newline > text.size() / 2 ? text.substr(0, newline + 1) : text;
}

std::string_view shown_end(std::string_view text) {
  if (const size_t newline = text.find('\n'); newline < text.size() / 2) {
    return text.substr(newline + 1);
  }
  size_t skipped = 0;
  while (skipped < max_continuation_bytes && continues_character(text[skipped])) ++skipped;
  return text.substr(skipped);
}

}  // namespace

std::string_view whole_characters(std::string_view text, size_t size) {
  if (text.size() <= size) return text;
  const size_t least = size - std::min(size, max_continuation_bytes);
  while (size > least && continues_character(text[size])) --size;
  return text.substr(0, size);
}

void add_note(std::string& text, std::string_view note) {
  text += concat(text.empty() || text.ends_with('\n') ? "" : "\n", '[', note, "]\n");
}

void long_output::add(std::string_view piece) {
  size += piece.size();
  start += piece.substr(0, max_kept_bytes - start.size());
  end += piece.substr(piece.size() - std::min(piece.size(), shown_end_bytes));
  end.erase(0, end.size() - std::min(end.size(), shown_end_bytes));
}

std::string output_store::abridge(long_output output) {
  if (output.size <= max_shown_bytes) return std::move(output.start);
  std::string text(shown_start(output.start));
  const std::string ending(shown_end(output.end));
  const uint64_t left_out = output.size - text.size() - ending.size();
  const int64_t id = keep(std::move(output));
  add_note(text, concat(left_out, " bytes are left out here; read_output has them: output=", id,
                        " offset=", text.size()));
  return text + ending;
}

int64_t output_store::keep(long_output output) {
  output.end = std::string();
  const std::lock_guard lock(mutex_);
  kept_bytes_ += output.start.size();
  outputs_[++last_id_] = std::move(output);
  while (kept_bytes_ > max_store_bytes) {
    kept_bytes_ -= outputs_.extract(outputs_.begin()).mapped().start.size();
  }
  return last_id_;
}

result<std::string> output_store::read(int64_t id, uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  const auto found = outputs_.find(id);
  if (found == outputs_.end()) {
    return fail(code::NOT_FOUND, "there is no output ", id, "; only the newest ",
                format_size(max_store_bytes), " are kept");
  }
  const std::string_view kept = found->second.start;
  if (offset > kept.size()) {
    return fail(code::INVALID, "offset ", offset, " is past the ", kept.size(), " bytes kept");
  }
  std::string text(whole_characters(kept.substr(offset), max_shown_bytes));
  if (const uint64_t next = offset + text.size(); next < kept.size()) {
    add_note(text, concat(kept.size() - next, " more bytes: output=", id, " offset=", next));
  } else if (next < found->second.size) {
    add_note(text, concat("only the first ", format_size(max_kept_bytes),
                          " were kept; send longer output to a file"));
  }
  return text;
}

}  // namespace space::mcp
