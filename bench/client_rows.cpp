// What the Python client and the MCP server add to the C++ client.
#include <filesystem>

#include "bench/line_server.hpp"
#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/client/copy.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

/// The difference of the medians, which is what the target bounds.
result<> print_added_cost(const testbed& bed, const std::vector<contender>& ours, client& node,
                          const std::string& session) {
  using namespace std::chrono_literals;
  std::vector<contender> all = ours;
  all.push_back({"C++", [&] { return time_of([&] { return run_in(node, session, {"true"}); }); }});
  const auto records = SPACE_TRY(take_turns(all, {bed.is_short() ? 2 : 4, 100, 300ms, 2ms}));
  const auto milliseconds = [](const measurement& record, int percent) {
    return record.percentile(percent).count() * 1000;
  };
  const auto figures_of = [&](const measurement& record) {
    return figures{rounded(milliseconds(record, 50)) + " ms",
                   rounded(milliseconds(record, 99)) + " ms"};
  };
  for (const measurement& record : std::span(records).first(ours.size())) {
    print_line({.work = "`true` through " + record.name,
                .ours = figures_of(record),
                .peer = "the C++ client",
                .theirs = figures_of(records.back()),
                .score = milliseconds(record, 50) - milliseconds(records.back(), 50),
                .unit = " ms more",
                .goal = at_most(0.5)});
  }
  return {};
}

/// python_client.py does the work that a line names, and answers with the seconds that it took.
contender in_python(std::string name, const line_server& python, const std::string& line) {
  return {std::move(name), [&python, line]() -> result<seconds> {
            const auto taken = to_number<double>(SPACE_TRY(python.ask(line)));
            if (!taken) return fail(code::INTERNAL, "python_client.py gave no time");
            return seconds(*taken);
          }};
}

result<> compare_transfers(testbed& bed, const line_server& python, client& node,
                           const std::string& id) {
  const uint64_t bytes = (bed.is_short() ? 64 : 256) * mebibyte;
  const std::string file = bed.path("original");
  SPACE_TRY(run(write_random(file, bytes)));
  SPACE_TRY(copy_in(node, id, file, "/original", {}, copy_mode::exact));
  const std::string copy = bed.path("copy");

  // Outside the timing, checks the copy's size, removes it and lets the disk settle.
  const auto settled = [&](contender timed, bool inwards) {
    timed.sample = [&, sample = timed.sample, inwards]() -> result<seconds> {
      const seconds taken = SPACE_TRY(sample());
      const program check{"/bin/sh", "-c", R"sh([ "$(stat -c %s "$0")" = "$1" ] && rm "$0")sh",
                          inwards ? "/copy" : copy, concat(bytes)};
      SPACE_TRY(inwards ? run_in(node, id, check) : run(check));
      ::sync();
      return taken;
    };
    return timed;
  };
  for (const bool inwards : {true, false}) {
    const auto in_cpp = [&] {
      return inwards ? copy_in(node, id, file, "/copy", {}, copy_mode::exact)
                     : copy_out(node, id, "/original", copy, {}, copy_mode::exact);
    };
    const std::string line = inwards ? "upload " + file : "download " + copy;
    race contest(bed, settled(in_python("SPACE", python, line), inwards));
    contest.add(settled({"the C++ client", [&] { return time_of(in_cpp); }}, inwards),
                at_least(0.5));
    SPACE_TRY(contest.run(inwards ? "`upload` in Python" : "`download` in Python",
                          {bed.is_short() ? 1 : 3, 1, seconds(1)}, bytes));
  }
  std::filesystem::remove(file);
  return {};
}

}  // namespace

result<> python_row(testbed& bed) {
  const char* interpreter = std::getenv("BENCH_PYTHON");
  if (interpreter == nullptr) return fail(code::INVALID, "start the benchmark with bench/run");
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  line_server python =
      SPACE_TRY(line_server::start({interpreter, bed.script("python_client.py"), id}));
  SPACE_TRY(print_added_cost(
      bed, {in_python("Python", python, "run"), in_python("asyncio", python, "await")}, node, id));
  SPACE_TRY(compare_transfers(bed, python, node, id));
  SPACE_TRY(python.stop());
  return node.remove(id);
}

result<> mcp_row(testbed& bed) {
  client node = SPACE_TRY(SPACE_TRY(bed.node())->connect());
  const std::string id = SPACE_TRY(node.create({})).id();
  line_server server =
      SPACE_TRY(line_server::start(bed.space() + program{"mcp", "--name", "of-mcp"}));
  const std::string request =
      R"({"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run",)"
      R"("arguments":{"command":"true"},"_meta":{"io.modelcontextprotocol/clientCapabilities":{},)"
      R"("io.modelcontextprotocol/protocolVersion":"2026-07-28"}}})";
  const auto call = [&]() -> result<> {
    const std::string answer = SPACE_TRY(server.ask(request));
    if (answer.find(R"("isError":false)") != std::string::npos) return {};
    return fail(code::INTERNAL, "the call failed: ", answer);
  };
  SPACE_TRY(print_added_cost(bed, {{"MCP", [&] { return time_of(call); }}}, node, id));
  SPACE_TRY(server.stop());
  SPACE_TRY(node.remove("of-mcp"));
  return node.remove(id);
}

}  // namespace space::bench
