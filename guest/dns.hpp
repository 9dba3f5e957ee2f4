// The sandbox's only DNS. It asks nobody: every name gets a stand-in address. No I/O.
#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <unordered_map>

namespace space::guest {

/// Which address stands for which name. It forgets those least recently used.
class stand_ins {
 public:
  static constexpr size_t capacity = 16384;

  uint32_t address_of(const std::string& name);

  /// Empty for an address that stands for nothing.
  std::string name_of(uint32_t address);

 private:
  struct entry {
    std::string name;
    uint32_t address;
  };

  std::list<entry> entries_;  // Most recently used first.
  std::unordered_map<std::string_view, std::list<entry>::iterator> by_name_;
  std::unordered_map<uint32_t, std::list<entry>::iterator> by_address_;
  uint32_t last_given_ = 0;
};

/// The response to one datagram, or nothing if it is no query.
std::string answer_query(std::string_view query, stand_ins& names);

}  // namespace space::guest
