// The main operations through every interface. interfaces.py drives those that are not C++.
#include <cstdlib>
#include <thread>

#include "bench/line_server.hpp"
#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/client/copy.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

/// A C++ client with a session of its own.
struct library_user {
  client node;
  std::string session;
  std::string host_folder;  // It has the files `small` and `large`.

  result<> shell(const std::string& script) {
    return run_in(node, session, {"/bin/sh", "-c", script});
  }

  result<seconds> time_shell(const std::string& script) {
    return time_of([&] { return shell(script); });
  }

  result<seconds> time_write(const std::string& name) {
    return time_of([&] {
      return copy_in(node, session, host_folder + name, "/" + name, {}, copy_mode::exact);
    });
  }

  result<seconds> time_read(const std::string& name) {
    const std::string copy = host_folder + "copy";
    ::unlink(copy.c_str());
    return time_of([&] { return copy_out(node, session, "/" + name, copy, {}, copy_mode::exact); });
  }

  result<std::string> snapshot() {
    pb::TakeSnapshot request;
    request.set_session(session);
    return SPACE_TRY(node.snapshot(request)).id();
  }

  result<std::string> branch() {
    pb::Branch request;
    request.set_source(session);
    return SPACE_TRY(node.branch(request)).sessions(0).id();
  }

  result<> enter(pb::State state) {
    pb::ChangeState request;
    request.set_session(session);
    request.set_state(state);
    SPACE_TRY(node.change_state(request));
    return {};
  }

  /// The time until `made` was there, after which it is removed.
  result<seconds> discard(clock::time_point since, const std::string& made) {
    const seconds taken = clock::now() - since;
    SPACE_TRY(node.remove(made));
    return taken;
  }

  result<seconds> time(std::string_view operation) {
    const clock::time_point start = clock::now();
    if (operation == "create") return discard(start, SPACE_TRY(node.create({})).id());
    if (operation == "branch") return discard(start, SPACE_TRY(branch()));
    if (operation == "shell") return time_shell("echo a && echo b");
    if (operation == "output") return time_shell("head -c 16777216 /dev/zero");
    if (operation == "list_folder") return time_shell("ls -lA /many");
    if (operation == "fill_folder")
      return time_shell("mkdir /many && cd /many && seq 10000 | xargs touch");
    if (operation.starts_with("write_")) return time_write(std::string(operation.substr(6)));
    if (operation.starts_with("read_")) return time_read(std::string(operation.substr(5)));
    if (operation == "snapshot") return time_of([&] { return snapshot().map([](auto&&) {}); });
    if (operation == "list") return time_of([&] { return node.list().map([](auto&&) {}); });
    if (operation == "pause")
      return time_of(
          [&] { return enter(pb::PAUSED).and_then([&] { return enter(pb::RUNNING); }); });
    if (operation == "remove") {
      const std::string made = SPACE_TRY(branch());
      return time_of([&] { return node.remove(made); });
    }
    if (operation != "rollback") return fail(code::INTERNAL, "no operation ", operation);
    pb::Rollback request;
    request.set_session(session);
    request.set_snapshot(SPACE_TRY(snapshot()));
    return time_of([&] { return node.rollback(request).map([](auto&&) {}); });
  }
};

struct timed_interface {
  std::string name;
  /// Zero if it lacks the operation.
  std::function<result<seconds>(std::string_view operation)> time;
};

struct timed_operation {
  std::string_view name;
  std::string_view shown;
  int samples;
};

// Those on snapshots come before the sessions hold large files, and each write before its read.
constexpr auto timed_operations = std::to_array<timed_operation>({
    {"create", "create", 15},
    {"list", "list the sessions", 15},
    {"shell", "a command that needs a shell", 31},
    {"pause", "pause and resume (E2B's suspends)", 7},
    {"snapshot", "snapshot", 7},
    {"rollback", "roll back", 7},
    {"branch", "branch", 7},
    {"remove", "remove a branch", 7},
    {"write_small", "write 1 KiB", 31},
    {"read_small", "read 1 KiB", 31},
    {"output", "16 MiB of output", 7},
    {"write_large", "write 16 MiB", 7},
    {"read_large", "read 16 MiB", 7},
});

/// One line: the first interface, and the medians of the others that have the operation.
result<> compare_interfaces(const testbed& bed, const std::vector<timed_interface>& interfaces,
                            const timed_operation& operation) {
  std::vector<measurement> records(interfaces.size());
  for (int round = 0; round < (bed.is_short() ? 3 : operation.samples); ++round) {
    for (size_t index = 0; index < interfaces.size(); ++index) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      records[index].samples.push_back(SPACE_TRY(interfaces[index].time(operation.name)));
    }
  }
  for (measurement& record : records) std::ranges::sort(record.samples);
  const auto median_ms = [&](size_t index) { return records[index].percentile(50).count() * 1000; };
  report_line line{.work = concat("from C++: ", operation.shown),
                   .ours = {rounded(median_ms(0)) + " ms"},
                   .unit = "× at the slowest"};
  for (size_t index = 1; index < interfaces.size(); ++index) {
    if (median_ms(index) == 0) continue;
    const char* comma = line.peer.empty() ? "" : ", ";
    line.peer += comma + interfaces[index].name;
    line.theirs.median += comma + rounded(median_ms(index));
    line.score = std::max(line.score, median_ms(index) / median_ms(0));
  }
  line.theirs.median += " ms";
  print_line(line);
  return {};
}

result<library_user> user_of(result<client> connected, const std::string& host_folder) {
  client node = SPACE_TRY(std::move(connected));
  std::string session = SPACE_TRY(node.create({})).id();
  return library_user{std::move(node), std::move(session), host_folder};
}

timed_interface driven_by(const line_server& python, const std::string& name) {
  return {name, [&python, name](std::string_view operation) -> result<seconds> {
            const auto taken =
                to_number<double>(SPACE_TRY(python.ask(concat(name, ' ', operation))));
            if (!taken) return fail(code::INTERNAL, "interfaces.py gave no time");
            return seconds(*taken);
          }};
}

}  // namespace

result<> interfaces_row(testbed& bed) {
  const char* interpreter = std::getenv("BENCH_PYTHON");
  if (interpreter == nullptr) return fail(code::INVALID, "start the benchmark with bench/run");
  const auto node = SPACE_TRY(bed.another_node(
      "interfaces",
      "e2b.listen = '127.0.0.1:7480'\nremote.listen = '127.0.0.1:7443'\nmetrics.listen = ''\n"));
  const std::string folder = bed.path("interfaces-");
  SPACE_TRY(run(write_random(folder + "small", kibibyte)));
  SPACE_TRY(run(write_random(folder + "large", 16 * mebibyte)));

  library_user near = SPACE_TRY(user_of(node->connect(), folder));
  pb::CreateKey wanted;
  wanted.set_name("bench");
  wanted.set_may_share_kernel(true);
  const credentials login{SPACE_TRY(near.node.create_key(wanted)).key(),
                          bed.path("interfaces/remote-ca.pem")};
  library_user far = SPACE_TRY(user_of(client::connect("tls://127.0.0.1:7443", login), folder));
  line_server python = SPACE_TRY(line_server::start(
      {"/usr/bin/env", "SPACE_ADDR=" + node->address(), "E2B_API_KEY=" + login.api_key, interpreter,
       bed.script("interfaces.py"), bed.space().front(), folder, "127.0.0.1:7480"}));

  std::vector<timed_interface> interfaces{{"C++", std::bind_front(&library_user::time, &near)},
                                          {"TLS", std::bind_front(&library_user::time, &far)}};
  for (const char* name : {"Python", "CLI", "MCP", "E2B"})
    interfaces.push_back(driven_by(python, name));
  for (const timed_operation& operation : timed_operations)
    SPACE_TRY(compare_interfaces(bed, interfaces, operation));
  for (const timed_interface& each : interfaces) SPACE_TRY(each.time("fill_folder"));
  SPACE_TRY(compare_interfaces(bed, interfaces, {"list_folder", "list a folder of 10,000", 5}));

  SPACE_TRY(python.stop());
  const pb::SessionList of_key = SPACE_TRY(far.node.list());
  for (const pb::Session& each : of_key.sessions()) SPACE_TRY(far.node.remove(each.id()));
  return {};
}

}  // namespace space::bench
