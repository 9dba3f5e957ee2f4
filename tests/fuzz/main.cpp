// One program for all targets, so that it is linked once. SPACE_FUZZ_TARGET chooses.
#include <cstdlib>
#include <map>

#include "tests/fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace space::fuzz;
  static const std::map<std::string_view, void (*)(std::string_view)> targets{
      {"frames", frames},      {"rules", rules},         {"dns", dns},
      {"http", http},          {"scrubbing", scrubbing}, {"websocket", websocket},
      {"tls_hello", tls_hello}};
  static const char* const name = std::getenv("SPACE_FUZZ_TARGET");
  targets.at(name == nullptr ? "" : name)({data, size});
  return 0;
}
