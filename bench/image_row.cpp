// One `docker save` archive into a SPACE and a Docker that hold none of it.
#include "bench/race.hpp"
#include "bench/rows.hpp"

namespace space::bench {

result<> image_row(testbed& bed) {
  const program load = SPACE_TRY(bed.peer("docker-load"));
  if (load.empty()) return {};
  const program unload = SPACE_TRY(bed.peer("docker")) + program{"rmi", "loaded"};
  const test_node* node = SPACE_TRY(bed.node());
  const program add = bed.space() + program{"template", "import", "loaded", bed.path("image.tar")};
  const program remove = bed.space() + program{"template", "rm", "loaded"};

  const auto time_and_undo = [node](const program& work, const program& undo) -> result<seconds> {
    const seconds taken = SPACE_TRY(time_of([&] { return run(work); }));
    SPACE_TRY(run(undo));
    SPACE_TRY(node->wait_for_templates(1));
    ::sync();  // Or one's write-back would run beside the other.
    return taken;
  };
  race contest(bed, {"SPACE", [&] { return time_and_undo(add, remove); }});
  contest.add({"docker-load", [&] { return time_and_undo(load, unload); }}, at_most(1));
  return contest.run("import an image", {bed.is_short() ? 1 : 3, 1, std::chrono::seconds(1), {}});
}

}  // namespace space::bench
