#pragma once

#include "runtime/egress/rule.hpp"
#include "runtime/egress/scrubber.hpp"

namespace space::secrets {

/// A secret at one moment. A change makes a new one.
struct secret {
  std::string name;
  std::string placeholder;
  std::string value;                       // Fit for a header: no control characters.
  std::vector<std::string> former_values;  // Recent ones, which may still be valid.
  std::vector<egress::rule> hosts;
  int64_t stale_unix_ms = 0;  // From then on, refresh it before use. Zero is never.
  egress::needles spellings;  // Of its value and the former ones.
};

}  // namespace space::secrets
