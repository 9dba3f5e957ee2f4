#include <algorithm>
#include <array>
#include <optional>

#include "runtime/egress/websocket_scrubber.hpp"
#include "tests/fuzz/targets.hpp"

namespace space::fuzz {
namespace {

// One overlaps itself and the next, and one has letters that each encoding changes.
constexpr std::array<std::string_view, 3> secrets{"sk-absk-ab", "-ab-tail", "k/+\"? >>9~"};

const std::shared_ptr<const egress::needles>& sought() {
  static const auto all = std::make_shared<const egress::needles>(
      std::vector<std::string>(secrets.begin(), secrets.end()));
  return all;
}

bool has_secret(std::string_view text) {
  return std::ranges::any_of(secrets, [&](auto each) { return text.find(each) != text.npos; });
}

void assert_only_blanked(std::string_view output, std::string_view input) {
  assert(output.size() <= input.size());
  for (size_t at = 0; at < output.size(); ++at)
    assert(output[at] == input[at] || output[at] == '*');
}

std::optional<std::string> scrubbed_frames(const pieces& input) {
  egress::websocket_scrubber filter(sought());
  std::string output;
  for (const std::string_view piece : input) {
    const result<std::string_view> ready = filter.feed(piece);
    if (!ready) return std::nullopt;
    output += *ready;
  }
  return output;
}

/// Reads frames as a client would, joining each message's fragments.
void assert_no_message_has_secret(std::string_view frames) {
  std::string message;
  while (frames.size() >= 2) {
    const auto flags = static_cast<uint8_t>(frames[0]);
    uint64_t size = static_cast<uint8_t>(frames[1]);
    const size_t size_bytes = size == 127 ? 8 : size == 126 ? 2 : 0;
    if (size_bytes > 0) size = 0;
    for (const char octet : frames.substr(2, size_bytes))
      size = size << 8 | static_cast<uint8_t>(octet);
    frames.remove_prefix(std::min(2 + size_bytes, frames.size()));
    const std::string_view payload = frames.substr(0, size);
    frames.remove_prefix(payload.size());
    const bool is_control = (flags & 0x08) != 0;
    assert(!has_secret(is_control ? payload : message.append(payload)));
    if (!is_control && (flags & 0x80) != 0) message.clear();
  }
}

}  // namespace

void scrubbing(std::string_view input) {
  std::string whole(input);
  sought()->blank_out(whole);
  assert(!has_secret(whole) && whole.size() == input.size());
  assert_only_blanked(whole, input);

  egress::scrubber filter(sought());
  std::string streamed;
  size_t fed = 0;
  for (const std::string_view piece : cut_up(input)) {
    streamed += filter.feed(piece);
    fed += piece.size();
    assert(!piece.ends_with('\n') || streamed.size() == fed);
  }
  assert(streamed.append(filter.finish()) == whole);
}

void websocket(std::string_view input) {
  const std::optional<std::string> output = scrubbed_frames({input});
  assert(output == scrubbed_frames(cut_up(input)));
  if (!output) return;
  assert_only_blanked(*output, input);
  assert_no_message_has_secret(*output);
}

}  // namespace space::fuzz
