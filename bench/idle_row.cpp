#include <thread>

#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

/// The kernel frees namespaces and cgroups a little after their last user.
constexpr auto settling_time = 3s;

/// All of the machine's memory that is neither free nor cached files. Unlike a cgroup's count, it
/// has every slab, page table, kernel stack and per-CPU area, and the daemon's share.
result<double> mebibytes_in_use() {
  std::this_thread::sleep_for(settling_time);
  const std::string table = SPACE_TRY(os::read_file(AT_FDCWD, "/proc/meminfo"));
  auto mebibytes = [&table](const char* key) {
    return static_cast<double>(table_value(table, key).value_or(0)) / 1024;
  };
  return mebibytes("MemTotal") - mebibytes("MemFree") - mebibytes("Active(file)") -
         mebibytes("Inactive(file)");
}

result<double> percent_of_a_core(const test_node& node, seconds length) {
  const seconds before = SPACE_TRY(node.cpu_time());
  std::this_thread::sleep_for(length);
  return 100 * ((SPACE_TRY(node.cpu_time()) - before) / length);
}

}  // namespace

result<> idle_row(testbed& bed) {
  const int count = bed.is_short() ? 100 : 1000;
  const seconds watch = bed.is_short() ? 3s : 30s;
  const test_node& node = *SPACE_TRY(bed.node());
  client api = SPACE_TRY(node.connect());
  pool_claims claims;
  SPACE_TRY(api.remove(SPACE_TRY(create_and_run(api, pb::UNTIL_REMOVED, claims))));
  SPACE_TRY(node.wait_for_clean_up());

  const double before = SPACE_TRY(mebibytes_in_use());
  std::vector<std::string> ids(count);
  for (std::string& id : ids) id = SPACE_TRY(create_and_run(api, pb::UNTIL_REMOVED, claims));
  const double each = (SPACE_TRY(mebibytes_in_use()) - before) / count;
  // After its last command, each sandbox is checked once more for changed files.
  if (!bed.is_short()) std::this_thread::sleep_for(default_snapshot_interval + 1s);
  const double cpu = SPACE_TRY(percent_of_a_core(node, watch));

  // The figures count only if all of them were alive throughout.
  const pb::SessionList all = SPACE_TRY(api.list());
  for (const pb::Session& session : all.sessions()) {
    if (session.state() != pb::RUNNING) return fail(code::INTERNAL, session.id(), " has stopped");
  }
  for (const std::string& id : ids) SPACE_TRY(run_true(api, id));

  print_amount(concat("an idle sandbox, of ", count), each, " MiB", at_most(1));
  print_amount(concat("an idle daemon, with ", count, " sandboxes"), cpu, "% of a core",
               at_most(0.5));
  return node.remove_everything();
}

}  // namespace space::bench
