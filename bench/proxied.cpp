#include "bench/proxied.hpp"

#include <unistd.h>

#include <cstdlib>

#include "runtime/os/text.hpp"

namespace space::bench {

result<std::unique_ptr<test_node>> start_proxy_node(testbed& bed, bool imports_template) {
  ::setenv("SSL_CERT_FILE", bed.path("servers/ca.pem").c_str(), 1);
  auto node = bed.another_node("egress", "metrics.listen = \"\"\n", imports_template);
  ::unsetenv("SSL_CERT_FILE");
  return node;
}

result<proxied> set_up_proxy(testbed& bed) {
  SPACE_TRY(run({bed.script("servers"), bed.path("")}));
  proxied made{SPACE_TRY(start_proxy_node(bed, true))};
  const program space = bed.space_at(made.node->address());
  SPACE_TRY(run(program{"/bin/sh", "-c", R"("$@" <"$0")", bed.path("servers/key")} + space +
                program{"secret", "set", "BENCH_KEY", "--host", "api.bench.test"}));
  made.session = SPACE_TRY(output_of(space + program{"create", "--secret", "BENCH_KEY", "--allow",
                                                     "tcp://opaque.bench.test:443", "--copy",
                                                     bed.path("servers/kit:/kit")}));
  made.load = space + program{"exec", made.session, "--", "/kit/load"};
  ::sync();
  return made;
}

result<seconds> time_of_load(const program& argv, uint64_t expected_bytes) {
  const std::string answer = SPACE_TRY(output_of(argv));
  const auto words = split(answer, " ");
  const auto microseconds = to_number<double>(words.empty() ? "" : words.front());
  if (!microseconds || (expected_bytes > 0 && to_number(words.back()) != expected_bytes))
    return fail(code::INTERNAL, "the client reported ", in_quotes(answer));
  return seconds(*microseconds / 1e6);
}

}  // namespace space::bench
