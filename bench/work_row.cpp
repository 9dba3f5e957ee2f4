// Ordinary programs inside a sandbox, beside the same on the host and in Docker.
#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/client/template_source.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::bench {
namespace {

/// What work.py calls each job, and what the table does.
constexpr auto work_jobs = std::to_array<std::pair<const char*, const char*>>({
    {"build", "a C++ build"},
    {"clone", "`git clone` of 6000 files"},
    {"status", "`git status` of them, 15 times"},
    {"pip", "`pip install`"},
    {"npm", "`npm install`"},
    {"sqlite", "400 durable commits in SQLite"},
});

struct workplace {
  std::string name;
  program entry;  // Runs the words that follow it there.
  std::optional<target> goal;
};

contender doing(const workplace& place, const program& job) {
  return {place.name, [argv = place.entry + job]() -> result<seconds> {
            const auto taken = to_number<double>(SPACE_TRY(output_of(argv)));
            if (!taken) return fail(code::INTERNAL, "work.py gave no time");
            return seconds(*taken);
          }};
}

}  // namespace

result<> work_row(testbed& bed) {
  const std::string& tarball = bed.dev_tarball();
  const auto node = SPACE_TRY(bed.another_node("work-node", "metrics.listen = ''\n", false));
  client api = SPACE_TRY(node->connect());
  SPACE_TRY(import_template(api, "default", tarball, {}, {}, [](uint64_t, uint64_t) {}));
  const std::string id = SPACE_TRY(api.create({})).id();

  std::vector<workplace> places{
      {"SPACE", bed.space_at(node->address()) + program{"exec", id, "--"}},
      {"the host", SPACE_TRY(bed.peer("chroot", tarball)), at_most(1.1)},
      {"Docker", SPACE_TRY(bed.peer("docker-work", tarball)), at_most(1)}};
  std::erase_if(places, [](const workplace& place) { return place.entry.empty(); });
  const program script{"/usr/bin/python3", "-c",
                       SPACE_TRY(os::read_file(AT_FDCWD, bed.script("work.py")))};
  for (const workplace& place : places) SPACE_TRY(run(place.entry + script + program{"inputs"}));

  for (const auto& [name, title] : work_jobs) {
    const program job = script + program{name};
    race contest(bed, doing(places.front(), job));
    for (const workplace& rival : std::span(places).subspan(1)) {
      contest.add(doing(rival, job), rival.goal);
    }
    SPACE_TRY(contest.run(title, {bed.is_short() ? 1 : 3, 1, seconds(1)}));
  }
  return {};
}

}  // namespace space::bench
