#include "guest/dns.hpp"

#include "tests/fuzz/targets.hpp"

namespace space::fuzz {

void dns(std::string_view input) {
  constexpr size_t max_datagram_bytes = 512;
  constexpr size_t answer_count_at = 7;
  guest::stand_ins names;
  const std::string response = guest::answer_query(input, names);
  if (response.empty()) return;
  assert(response.size() <= max_datagram_bytes && response.starts_with(input.substr(0, 2)));
  assert(guest::answer_query(input, names) == response);
  assert(guest::answer_query(response, names).empty());
  if (response.at(answer_count_at) == 0) return;

  uint32_t address = 0;
  for (const char octet : response.substr(response.size() - sizeof address))
    address = address << 8 | static_cast<uint8_t>(octet);
  if (address >> 24 == 127) return;
  const std::string name = names.name_of(address);
  assert(!name.empty() && names.address_of(name) == address);
  assert(name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos);
}

}  // namespace space::fuzz
