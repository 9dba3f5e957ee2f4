// Times SPACE beside its peers. Start it through bench/run, which isolates it.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/cli/command_line.hpp"
#include "runtime/cli/console.hpp"
#include "runtime/os/text.hpp"

namespace space::bench {
namespace {

struct row {
  std::string_view name;
  result<> (*measure)(testbed&);
};

// `idle` is first because memory that other rows are still giving back would flatter it.
constexpr auto rows = std::to_array<row>({
    {"idle", idle_row},
    {"exec", exec_row},
    {"create", create_row},
    {"run", run_row},
    {"cold", cold_row},
    {"pause", pause_row},
    {"snapshot", snapshot_row},
    {"branch", branch_row},
    {"fanout", fanout_row},
    {"rolling", rolling_row},
    {"criu", criu_row},
    {"output", output_row},
    {"copy", copy_row},
    {"https", https_row},
    {"download", download_row},
    {"connections", connections_row},
    {"python", python_row},
    {"mcp", mcp_row},
    {"remote", remote_row},
    {"microvm", microvm_row},
    {"image", image_row},
    {"docker", docker_row},
    {"work", work_row},
    {"e2b", e2b_row},
    {"interfaces", interfaces_row},
    {"sustained", sustained_row},
    {"scale", scale_row},
    {"scheduler", scheduler_row},
    {"cluster", cluster_row},
});

std::string row_names() {
  std::string names;
  for (const row& known : rows) names += concat(' ', known.name);
  return names;
}

result<std::string> from_bench_run(const char* variable) {
  if (const char* value = std::getenv(variable)) return value;
  return fail(code::INVALID, "start the benchmark with bench/run");
}

result<int> bench_main(const cli::invocation& call) {
  const std::string usage = "[OPTIONS] [ROW...]\nRows (default: all):" + row_names();
  cli::command_line line(call, usage,
                         "sudo bench/run\n"
                         "sudo bench/run --short --without docker,runsc exec run");
  settings chosen;
  std::optional<std::string> rootfs;
  std::vector<std::string> without;
  std::vector<std::string> names;
  line.flag("--short", chosen.is_short, "Fewer samples and smaller loads, for tuning");
  line.option("--rootfs", "TARBALL", rootfs, "Use this in place of the default and dev templates");
  line.option("--without", "PEER,...", without,
              "Leave out docker, runc, runsc, bubblewrap or squid");
  line.more_arguments(names);
  SPACE_TRY(line.parse());
  for (const std::string& name : names) {
    if (std::ranges::count(rows, name, &row::name) == 0) {
      return line.misuse(concat("no row ", in_quotes(name), " among", row_names()));
    }
  }
  for (const std::string& list : without) {
    for (const std::string_view peer : split(list, ", ")) chosen.peers_left_out.emplace(peer);
  }
  chosen.work_folder = SPACE_TRY(from_bench_run("BENCH_WORK"));
  chosen.script_folder = SPACE_TRY(from_bench_run("BENCH_SCRIPTS"));
  chosen.guest_kernel = SPACE_TRY(from_bench_run("BENCH_GUEST_KERNEL"));
  chosen.rootfs_tarball = rootfs ? *rootfs : SPACE_TRY(from_bench_run("BENCH_ROOTFS"));
  chosen.dev_tarball = rootfs ? *rootfs : SPACE_TRY(from_bench_run("BENCH_DEV_ROOTFS"));

  testbed bed(chosen);
  print_header();
  int status = 0;
  for (const row& next : rows) {
    if (!names.empty() && std::ranges::count(names, next.name) == 0) continue;
    if (const result<> measured = next.measure(bed); !measured) {
      cli::say(concat("the row '", next.name, "' failed: ", measured.error().message));
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace space::bench

int main(int argc, char** argv) {
  const space::result<int> status = space::bench::bench_main(
      {"bench/run", "Time SPACE beside its peers", {argv + 1, argv + argc}});
  if (!status) space::cli::say(status.error().message);
  return status.value_or(1);
}
