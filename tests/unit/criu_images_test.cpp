#include "runtime/launcher/criu_images.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "runtime/launcher/criu_log.hpp"

namespace space::launcher {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// A process's id, its parent's and its session's.
using row = std::array<uint32_t, 3>;

std::vector<row> mended(std::initializer_list<row> rows) {
  std::vector<pb::criu::Process> tree;
  for (const auto& [pid, parent, session] : rows) {
    tree.emplace_back().set_pid(pid);
    tree.back().set_parent(parent);
    tree.back().set_session(session);
  }
  std::vector<row> found;
  for (const auto& each : with_restorable_sessions(tree))
    found.push_back({each.pid(), each.parent(), each.session()});
  return found;
}

TEST(criu_images, a_child_from_before_its_parents_setsid_is_left_alone) {
  EXPECT_THAT(mended({{1, 0, 1}, {2, 1, 1}, {3, 2, 3}, {4, 3, 4}, {5, 4, 3}}),
              ElementsAre(row{1, 0, 1}, row{2, 1, 1}, row{3, 2, 3}, row{4, 3, 4}, row{5, 4, 3}));
}

TEST(criu_images, a_session_without_its_leader_joins_the_first) {
  EXPECT_THAT(mended({{1, 0, 1}, {2, 1, 1}, {4, 2, 3}, {5, 4, 3}}),
              ElementsAre(row{1, 0, 1}, row{2, 1, 1}, row{4, 2, 1}, row{5, 4, 1}));
}

TEST(criu_images, an_orphan_and_its_children_come_after_their_leader) {
  EXPECT_THAT(mended({{1, 0, 1}, {2, 1, 1}, {5, 2, 3}, {6, 5, 3}, {3, 2, 3}}),
              ElementsAre(row{1, 0, 1}, row{2, 1, 1}, row{3, 2, 3}, row{5, 3, 3}, row{6, 5, 3}));
}

TEST(criu_log, the_cause_is_the_first_error_that_stopped_it) {
  const error cause = explain_criu_log(
      "Error (criu/util.c:1): rlimit: Can't setup RLIMIT_NOFILE for self\n"
      "Error (criu/sk-inet.c:2): Can't dump corked dgram socket \x1b\n"
      "Error (criu/cr-dump.c:3): Dumping FAILED.\n",
      true);
  EXPECT_EQ(cause.code, code::WRONG_STATE);
  EXPECT_THAT(cause.message,
              HasSubstr("half written (CRIU: Can't dump corked dgram socket \\x1b)"));
}

TEST(criu_log, a_full_disk_and_a_silent_death_are_named) {
  EXPECT_EQ(explain_criu_log("Error (a.c:1): write: No space left on device", true).code,
            code::LIMIT);
  EXPECT_EQ(explain_criu_log("", false).message, "CRIU died");
}

}  // namespace
}  // namespace space::launcher
