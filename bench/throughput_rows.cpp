#include <filesystem>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

uint64_t bytes_to_move(const testbed& bed) { return bed.is_short() ? 128 * mebibyte : gibibyte; }

schedule one_sample_a_turn(const testbed& bed) {
  return {.rounds = bed.is_short() ? 3 : 7, .samples_per_turn = 1, .longest_turn = seconds(1)};
}

contender drained(std::string name, program argv, uint64_t bytes) {
  return {std::move(name), [argv = std::move(argv), bytes] {
            return time_of([&] { return run_and_drain(argv, bytes); });
          }};
}

/// Where a copy lands: `shell` runs a command there.
struct destination {
  program shell;
  std::string path;
};

/// Outside the timing, checks the copy's size, removes it and lets the disk settle.
contender copying(std::string name, program argv, const destination& to, uint64_t bytes) {
  const program check_and_remove =
      to.shell + program{"/bin/sh", "-c", R"sh([ "$(stat -c %s "$0")" = "$1" ] && rm "$0")sh",
                         to.path, concat(bytes)};
  return {std::move(name), [argv = std::move(argv), check_and_remove]() -> result<seconds> {
            const seconds taken = SPACE_TRY(time_of([&] { return run(argv); }));
            SPACE_TRY(run(check_and_remove));
            ::sync();
            return taken;
          }};
}

}  // namespace

result<> output_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  const uint64_t bytes = bytes_to_move(bed);
  const program writer = dd("/dev/zero", bytes);

  race contest(bed, drained("SPACE", bed.space() + program{"exec", id, "--"} + writer, bytes));
  contest.add(drained("pipe", writer, bytes), at_least(0.5));
  if (const program docker = SPACE_TRY(bed.peer("docker")); !docker.empty()) {
    contest.add(drained("docker-exec", docker + program{"exec", "bench"} + writer, bytes), {});
  }
  SPACE_TRY(contest.run("command output", one_sample_a_turn(bed), bytes));
  return node.remove(id);
}

result<> copy_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  const uint64_t bytes = bytes_to_move(bed);
  const std::string original = bed.path("original");
  SPACE_TRY(run(write_random(original, bytes)));

  const destination on_host{{}, bed.path("copy")};
  const contender pipe = copying(
      "pipe", {"/bin/sh", "-c", R"(cat "$0" | cat >"$1")", original, on_host.path}, on_host, bytes);
  // `space` and `docker` take the same words for this.
  auto copy_in = [&](const char* name, const program& tool, const std::string& box) {
    return copying(name, tool + program{"cp", original, box + ":/copy"},
                   {tool + program{"exec", box}, "/copy"}, bytes);
  };
  auto copy_out = [&](const char* name, const program& tool,
                      const std::string& box) -> result<contender> {
    SPACE_TRY(run(tool + program{"cp", original, box + ":/original"}));
    return copying(name, tool + program{"cp", box + ":/original", on_host.path}, on_host, bytes);
  };

  race inwards(bed, copy_in("SPACE", bed.space(), id));
  race outwards(bed, SPACE_TRY(copy_out("SPACE", bed.space(), id)));
  inwards.add(pipe, at_least(0.5));
  outwards.add(pipe, at_least(0.5));
  if (const program docker = SPACE_TRY(bed.peer("docker")); !docker.empty()) {
    inwards.add(copy_in("docker-cp", docker, "bench"), {});
    outwards.add(SPACE_TRY(copy_out("docker-cp", docker, "bench")), {});
  }
  SPACE_TRY(inwards.run("`cp` in", one_sample_a_turn(bed), bytes));
  SPACE_TRY(outwards.run("`cp` out", one_sample_a_turn(bed), bytes));
  std::filesystem::remove(original);
  return node.remove(id);
}

}  // namespace space::bench
