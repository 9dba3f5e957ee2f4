#include "bench/session_work.hpp"

#include <thread>

#include "runtime/os/units.hpp"

namespace space::bench {

using namespace std::chrono_literals;

result<> change_state(client& node, const std::string& session, pb::State state) {
  pb::ChangeState request;
  request.set_session(session);
  request.set_state(state);
  if (SPACE_TRY(node.change_state(request)).state() == state) return {};
  return fail(code::INTERNAL, session, " is not ", pb::State_Name(state));
}

result<std::string> take_snapshot(client& node, const std::string& session) {
  pb::TakeSnapshot request;
  request.set_session(session);
  return SPACE_TRY(node.snapshot(request)).id();
}

result<std::vector<std::string>> branch_and_run(client& node, const std::string& source,
                                                uint32_t count, pool_claims& claims) {
  pb::Branch request;
  request.set_source(source);
  request.set_count(count);
  const pb::SessionList branches = SPACE_TRY(node.branch(request));
  std::vector<std::string> ids;
  for (const pb::Session& branch : branches.sessions()) {
    SPACE_TRY(run_true(node, branch.id()));
    claims.add(branch.from_warm_pool());
    ids.push_back(branch.id());
  }
  if (ids.size() != count) return fail(code::INTERNAL, ids.size(), " branches, not ", count);
  return ids;
}

contender create_and_first_command(client& node, pool_claims& claims) {
  auto sample = [&]() -> result<seconds> {
    const auto start = clock::now();
    const std::string id = SPACE_TRY(create_and_run(node, pb::UNTIL_REMOVED, claims));
    const seconds taken = clock::now() - start;
    SPACE_TRY(node.remove(id));
    return taken;
  };
  return {"SPACE", sample, [&claims]() -> result<pool_claims> { return claims; }};
}

contender after_preparing(std::string name, step prepare, step work) {
  return {std::move(name),
          [prepare = std::move(prepare), work = std::move(work)]() -> result<seconds> {
            SPACE_TRY(prepare());
            std::this_thread::sleep_for(25ms);
            return time_of(work);
          }};
}

contender snapshot_after_writing(client& node, const std::string& session) {
  return after_preparing(
      "SPACE",
      [&node, session] { return run_in(node, session, write_random("/change", mebibyte)); },
      [&node, session]() -> result<> {
        SPACE_TRY(take_snapshot(node, session));
        return {};
      });
}

schedule brief_turns(const testbed& bed) {
  return {.rounds = bed.is_short() ? 2 : 4,
          .samples_per_turn = bed.is_short() ? 3 : 20,
          .longest_turn = 700ms};
}

}  // namespace space::bench
