#include "runtime/node/session_states.hpp"

#include <array>

namespace space {
namespace {

struct outcome {
  pb::State next;
  const char* refusal = nullptr;
};

constexpr outcome running{pb::RUNNING};
constexpr outcome paused{pb::PAUSED};
constexpr outcome suspended{pb::SUSPENDED};
constexpr outcome not_while_paused{pb::PAUSED, "the session is paused; `space resume` it first"};
constexpr outcome nothing_to_pause{
    pb::SUSPENDED,
    "the session is suspended, so there is nothing to pause; `space resume` it first"};

// A row for each event. The columns are the states: running, paused, suspended.
constexpr std::array<std::array<outcome, 3>, 7> table{{
    /* command      */ {running, not_while_paused, running},
    /* visit        */ {running, paused, running},
    /* pause        */ {paused, paused, nothing_to_pause},
    /* resume       */ {running, running, running},
    /* suspend      */ {suspended, suspended, suspended},
    /* roll_back    */ {running, running, running},
    /* sandbox_lost */ {suspended, suspended, suspended},
}};

}  // namespace

result<pb::State> state_after(pb::State state, session_event event) {
  const outcome& found = table.at(static_cast<size_t>(event)).at(state);
  if (found.refusal != nullptr) return fail(code::WRONG_STATE, found.refusal);
  return found.next;
}

std::string_view name_of(pb::State state) {
  constexpr std::array<std::string_view, 3> names{"running", "paused", "suspended"};
  return names.at(state);
}

}  // namespace space
