#include "runtime/egress/scrubber.hpp"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <utility>

#include "messages/result.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr size_t sample_bytes = sizeof(uint32_t);
constexpr size_t shortest_encoding = 6;  // Shorter ones would match by chance.
constexpr size_t max_stride = 128;

// Whether a tail is held shows in the timing, so only this much of it is compared with a secret.
// Otherwise a server that streams guesses back would give one away letter by letter.
constexpr size_t compared_bytes = 3;

uint32_t sample_at(std::string_view text, size_t offset) {
  uint32_t value = 0;
  std::memcpy(&value, text.data() + offset, sample_bytes);
  return value;
}

size_t slot_of(uint32_t sample) { return sample * 0x9e37'79b1U >> 16; }

template <class Change>
std::string mapped(std::string_view text, Change change) {
  std::string changed;
  for (const char each : text) changed += change(each);
  return changed;
}

/// As JSON encoders do: all escape quotes, PHP also slashes, Go and .NET also `as_unicode`.
std::string json_escaped(std::string_view text, std::string_view with_backslash,
                         std::string_view as_unicode = "") {
  return mapped(text, [&](char each) {
    const std::string_view letter(&each, 1);
    if (as_unicode.find(each) != std::string_view::npos) return "\\u00" + to_hex(letter);
    return concat(with_backslash.find(each) != std::string_view::npos ? "\\" : "", letter);
  });
}

/// With the hexadecimal digits that end each escape in the other case.
std::string recased(std::string text, std::string_view escape, int (*change)(int)) {
  for (size_t at = 0; (at = text.find(escape, at)) != std::string::npos;) {
    at += escape.size();
    for (size_t digit = at; digit < std::min(at + 2, text.size()); ++digit)
      text[digit] = static_cast<char>(change(static_cast<uint8_t>(text[digit])));
  }
  return text;
}

std::vector<std::string> encodings_of(const std::string& secret) {
  std::vector<std::string> all{
      to_hex(secret),
      mapped(to_hex(secret), [](char each) { return static_cast<char>(std::toupper(each)); }),
      json_escaped(secret, "\"\\"),
      json_escaped(secret, "\"\\/"),
      json_escaped(secret, "\"\\", "<>&"),
      json_escaped(secret, "\"\\", "<>&='"),
      recased(json_escaped(secret, "\\", "<>&+'\"`"), "\\u00", ::toupper)};
  for (const char* kept : {"-._~", "-._~/", "-._~!*'()"}) {
    all.push_back(percent_encoded(secret, kept));
    all.push_back(recased(all.back(), "%", ::tolower));
  }
  all.push_back(
      mapped(percent_encoded(secret, "-._~ "), [](char each) { return each == ' ' ? '+' : each; }));
  // Within longer text, at each of base64's three alignments: the digits that it alone decides.
  for (size_t before = 0; before < 3; ++before) {
    const size_t first = (before * 8 + 5) / 6;
    all.push_back(to_base64(std::string(before, ' ') + secret)
                      .substr(first, (before + secret.size()) * 8 / 6 - first));
    all.push_back(mapped(all.back(), [](char each) {
      return each == '+' ? '-' : each == '/' ? '_' : each;
    }));
  }
  return all;
}

void blank(std::string& text, std::span<const needles::match> matches) {
  for (const auto [start, size] : matches) text.replace(start, size, size, '*');
}

}  // namespace

class needles::table {
 public:
  explicit table(std::span<const std::string> secrets) {
    for (const std::string& secret : secrets) {
      if (secret.size() < sample_bytes) continue;  // The vault takes none so short.
      add(secret);
      for (std::string& encoded : encodings_of(secret)) {
        if (encoded.size() >= shortest_encoding) add(std::move(encoded));
      }
    }
    // All that keys are usually made of, so that a held tail tells little of this one's letters.
    for (const char each :
         std::string_view("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.~+/=%"))
      alphabet_.set(static_cast<uint8_t>(each));
    for (uint32_t index = 0; index < spellings_.size(); ++index) {
      for (uint32_t offset = 0; offset < stride_; ++offset) {
        samples_.push_back({sample_at(spellings_[index], offset), index, offset});
        sampled_.set(slot_of(samples_.back().value));
      }
    }
    std::ranges::sort(samples_, {}, &sample::value);
  }

  // Wherever a spelling lies, a sample that is taken every `stride_` bytes falls within its start.
  void find_all(std::string_view text, std::vector<match>& found) const {
    for (size_t at = 0; at + sample_bytes <= text.size(); at += stride_) {
      const uint32_t value = sample_at(text, at);
      if (!sampled_[slot_of(value)]) continue;
      for (const sample& candidate :
           std::ranges::equal_range(samples_, value, {}, &sample::value)) {
        const std::string& sought = spellings_[candidate.spelling];
        if (candidate.offset <= at && text.substr(at - candidate.offset).starts_with(sought))
          found.push_back({at - candidate.offset, sought.size()});
      }
    }
  }

  size_t undecided_tail(std::string_view text) const {
    size_t size = 0;
    while (size < std::min(longest, text.size()) &&
           alphabet_[static_cast<uint8_t>(text[text.size() - size - 1])])
      ++size;
    for (; size > 0; --size) {
      const std::string_view start = text.substr(text.size() - size, compared_bytes);
      const auto could_be = [&](const std::string& sought) {
        return size < sought.size() && sought.starts_with(start);
      };
      if (initials_[static_cast<uint8_t>(start[0])] && std::ranges::any_of(spellings_, could_be))
        break;
    }
    return size;
  }

  size_t longest = 0;

 private:
  struct sample {
    uint32_t value;
    uint32_t spelling;
    uint32_t offset;
  };

  void add(std::string text) {
    if (std::ranges::count(spellings_, text) > 0) return;
    for (const char each : text) alphabet_.set(static_cast<uint8_t>(each));
    initials_.set(static_cast<uint8_t>(text[0]));
    stride_ = std::min(stride_, text.size() - sample_bytes + 1);
    longest = std::max(longest, text.size());
    spellings_.push_back(std::move(text));
  }

  std::vector<std::string> spellings_;
  std::bitset<256> alphabet_;
  std::bitset<256> initials_;
  size_t stride_ = max_stride;
  std::vector<sample> samples_;  // By value.
  std::bitset<1 << 16> sampled_;
};

needles::needles(std::span<const std::string> secrets)
    : tables_{std::make_shared<table>(secrets)} {}

void needles::include(const needles& other) {
  for (const auto& each : other.tables_) {
    if (std::ranges::count(tables_, each) == 0) tables_.push_back(each);
  }
}

size_t needles::longest() const {
  size_t size = 0;
  for (const auto& each : tables_) size = std::max(size, each->longest);
  return size;
}

std::vector<needles::match> needles::find_all(std::string_view text) const {
  std::vector<match> found;
  for (const auto& each : tables_) each->find_all(text, found);
  return found;
}

size_t needles::undecided_tail(std::string_view text) const {
  size_t size = 0;
  for (const auto& each : tables_) size = std::max(size, each->undecided_tail(text));
  return size;
}

void needles::blank_out(std::string& text) const { blank(text, find_all(text)); }

std::string_view scrubber::feed(std::string_view piece) {
  std::string joined;
  if (!held_.empty()) piece = joined = held_ + std::string(piece);
  const auto matches = sought_->find_all(piece);
  const size_t decided = piece.size() - sought_->undecided_tail(piece);
  std::string_view blanked = piece;
  output_ = std::string();
  if (!matches.empty() || !held_.empty()) {
    output_ = piece;
    output_.replace(0, held_blanked_.size(), held_blanked_);
    blank(output_, matches);
    blanked = output_;
  }
  held_ = piece.substr(decided);
  held_blanked_ = blanked.substr(decided);
  return blanked.substr(0, decided);
}

std::string_view scrubber::finish() {
  held_.clear();
  return output_ = std::exchange(held_blanked_, {});
}

}  // namespace space::egress
