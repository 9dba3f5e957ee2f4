// The same commands over TLS and over the node's own socket.
#include <cstdlib>
#include <filesystem>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {

result<> remote_row(testbed& bed) {
  using namespace std::chrono_literals;
  const auto node = SPACE_TRY(
      bed.another_node("remote", "remote.listen = \"127.0.0.1:7443\"\nmetrics.listen = \"\"\n"));
  const program near = bed.space_at(node->address());
  const program far = bed.space_at("tls://127.0.0.1:7443");
  const std::string key =
      SPACE_TRY(output_of(near + program{"key", "create", "bench", "--share-kernel"}));
  ::setenv("SPACE_API_KEY", key.c_str(), 1);
  ::setenv("SPACE_CA_FILE", bed.path("remote/remote-ca.pem").c_str(), 1);
  for (const program& space : {near, far})
    SPACE_TRY(run(space + program{"create", "--name", "box"}));

  auto compare = [&](const std::string& work, const program& words, const schedule& plan,
                     uint64_t bytes) {
    race contest(bed, whole_process("SPACE", far + words));
    contest.add(whole_process("the Unix socket", near + words), {});
    return contest.run(work + " over TLS", plan, bytes);
  };
  const int rounds = bed.is_short() ? 2 : 5;
  SPACE_TRY(
      compare("`space exec -- true`", {"exec", "box", "--", "true"}, {rounds, 30, 1s, 25ms}, 0));
  const uint64_t bytes = bed.is_short() ? 128 * mebibyte : gibibyte;
  const std::string file = bed.path("original");
  SPACE_TRY(run(write_random(file, bytes)));
  SPACE_TRY(compare("`cp` in", {"cp", file, "box:/copy"}, {rounds, 1, 1s}, bytes));
  SPACE_TRY(compare("`cp` out", {"cp", "box:/copy", file}, {rounds, 1, 1s}, bytes));
  std::filesystem::remove(file);
  return run(far + program{"rm", "box"});
}

}  // namespace space::bench
