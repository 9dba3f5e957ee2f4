#include "guest/dns.hpp"

#include <netinet/in.h>

#include "messages/guest_contract.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

// RFC 1035, section 4.1.
constexpr size_t header_bytes = 12;
constexpr size_t max_label_bytes = 63;
constexpr size_t max_name_bytes = 253;
constexpr uint16_t is_response = 0x8000;
constexpr uint16_t opcode_bits = 0x7800;
constexpr uint16_t wants_recursion = 0x0100;
constexpr uint16_t has_recursion = 0x0080;
constexpr uint16_t name_of_question = 0xc000 | header_bytes;
constexpr uint16_t type_a = 1;
constexpr uint16_t class_internet = 1;
constexpr uint16_t time_to_live_s = 60;

enum class outcome : uint16_t { found = 0, malformed = 1, no_such_name = 3, not_implemented = 4 };

uint16_t word_at(std::string_view message, size_t offset) {
  return static_cast<uint8_t>(message[offset]) << 8 | static_cast<uint8_t>(message[offset + 1]);
}

std::string words(std::initializer_list<uint32_t> values) {
  std::string text;
  for (const uint32_t value : values)
    text += {static_cast<char>(value >> 8), static_cast<char>(value)};
  return text;
}

struct question {
  std::string_view as_sent;  // Empty if it is malformed.
  std::string name;
  bool is_host_name = true;
  bool wants_address = false;
};

question read_question(std::string_view text) {
  question asked;
  size_t at = 0;
  while (at < text.size() && text[at] != '\0') {
    const auto size = static_cast<uint8_t>(text[at]);
    const std::string label = lower_case(text.substr(at + 1, size));
    asked.name += at == 0 ? label : '.' + label;
    if (size > max_label_bytes || asked.name.size() > max_name_bytes) return {};
    asked.is_host_name &=
        label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
    at += 1 + size;
  }
  if (at + 5 > text.size()) return {};
  asked.as_sent = text.substr(0, at + 5);
  asked.is_host_name &= !asked.name.empty() && !asked.name.ends_with("in-addr.arpa") &&
                        !asked.name.ends_with("ip6.arpa");
  asked.wants_address = word_at(text, at + 1) == type_a && word_at(text, at + 3) == class_internet;
  return asked;
}

}  // namespace

uint32_t stand_ins::address_of(const std::string& name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    entries_.splice(entries_.begin(), entries_, known->second);
    return known->second->address;
  }
  if (entries_.size() == capacity) {
    by_name_.erase(entries_.back().name);
    by_address_.erase(entries_.back().address);
    entries_.pop_back();
  }
  do {
    const bool starts_over = last_given_ == 0 || last_given_ == guest_contract::last_stand_in;
    last_given_ = (starts_over ? guest_contract::own_address : last_given_) + 1;
  } while (by_address_.contains(last_given_));
  entries_.push_front({name, last_given_});
  by_name_[entries_.front().name] = by_address_[last_given_] = entries_.begin();
  return last_given_;
}

std::string stand_ins::name_of(uint32_t address) {
  const auto known = by_address_.find(address);
  if (known == by_address_.end()) return "";
  entries_.splice(entries_.begin(), entries_, known->second);
  return known->second->name;
}

std::string answer_query(std::string_view query, stand_ins& names) {
  if (query.size() < header_bytes || (word_at(query, 2) & is_response) != 0) return "";
  const uint16_t flags = word_at(query, 2);
  const auto header = [&](outcome how, uint32_t questions, uint32_t answers) {
    const uint32_t echoed = flags & (opcode_bits | wants_recursion);
    return words({word_at(query, 0),
                  is_response | has_recursion | echoed | static_cast<uint32_t>(how), questions,
                  answers, 0, 0});
  };
  if ((flags & opcode_bits) != 0) return header(outcome::not_implemented, 0, 0);
  const question asked = read_question(query.substr(header_bytes));
  if (word_at(query, 4) != 1 || asked.as_sent.empty()) return header(outcome::malformed, 0, 0);
  if (!asked.is_host_name) return header(outcome::no_such_name, 1, 0).append(asked.as_sent);
  if (!asked.wants_address) return header(outcome::found, 1, 0).append(asked.as_sent);
  const uint32_t address =
      ('.' + asked.name).ends_with(".localhost") ? INADDR_LOOPBACK : names.address_of(asked.name);
  return header(outcome::found, 1, 1).append(asked.as_sent) +
         words({name_of_question, type_a, class_internet, 0, time_to_live_s, sizeof address,
                address >> 16, address});
}

}  // namespace space::guest
