// The strongest microVM backend that works here, beside its bare VMM.
#include <sys/mount.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "bench/tour.hpp"
#include "messages/frame.hpp"
#include "messages/ids.hpp"
#include "runtime/backends/vmm.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

struct machines {
  testbed& bed;
  std::string backend;
  bool is_emulated = false;

  std::string place() const { return concat("on ", backend, is_emulated ? ", emulated" : ""); }
  std::string label(const std::string& work) const { return concat(work, ' ', place()); }

  result<std::unique_ptr<test_node>> node(const std::string& name,
                                          const std::string& config) const {
    return bed.another_node(name, concat("microvm.image = '", bed.path("guest-image"),
                                         "'\nmicrovm.emulate = ", is_emulated ? "true" : "false",
                                         "\nlimits.memory = '1G'\nmetrics.listen = ''\n", config));
  }

  result<pb::Session> create(client& api) const {
    pb::CreateSession request;
    request.set_backend(backend);
    return api.create(request);
  }
};

result<machines> find_backend(testbed& bed) {
  machines found{bed};
  const auto node = SPACE_TRY(found.node("probed", "warm_pool.max = 0\n"));
  client api = SPACE_TRY(node->connect());
  found.backend = SPACE_TRY(found.create(api)).backend();
  return has_own_kernel(found.backend) ? found : machines{bed, "qemu", true};
}

result<> start_in_background(client& api, const std::string& id, const program& argv) {
  return run_in(api, id, program{"sh", "-c", "\"$@\" >/dev/null 2>&1 &", "-"} + argv);
}

/// From its start until its machine answers.
result<seconds> restore_bare(const vmm& driver, const std::string& root, const char* start,
                             const pb::MachineShape& shape) {
  const auto connect = [&](pb::MachineSocket which) -> result<os::unique_fd> {
    constexpr std::array names{"/control.sock", "/channel.sock", "/marks.sock"};
    for (const auto deadline = clock::now() + 1min;; std::this_thread::sleep_for(200us)) {
      auto socket = os::connect_to(root + names.at(which));
      if (socket) SPACE_TRY(os::set_nonblocking(socket->get()));
      if (socket || clock::now() > deadline) return socket;
    }
  };
  for (const char* name : {"/control.sock", "/channel.sock", "/marks.sock"})
    ::unlink((root + name).c_str());
  const vmm_door door{connect, {}, 1min};
  const machine_plan plan{shape, true};
  const auto began = clock::now();
  const pid_t pid = SPACE_TRY(
      spawn(program{"/bin/sh", "-c", R"(exec chroot "$0" "$@" 3<"$0/state")", root, start} +
            driver.arguments(plan)));
  const auto channel = driver.start(door, plan).and_then([&] { return driver.connect(door); });
  const seconds taken = clock::now() - began;
  ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
  return channel.map([&](const auto&) { return taken; });
}

result<> time_restores(const machines& on) {
  const auto node = SPACE_TRY(on.node("cold-machines", "warm_pool.max = 0\n"));
  client api = SPACE_TRY(node->connect());
  const pb::Session session = SPACE_TRY(on.create(api));
  const std::string& id = session.id();
  SPACE_TRY(start_in_background(api, id, {"sleep", "infinity"}));

  const std::string pool = SPACE_TRY(node->pool_path());
  const std::string saved =
      concat(pool, "/snapshots/", subvolume_of(SPACE_TRY(take_snapshot(api, id))));
  const std::string root = on.bed.path("bare-machine");
  const bool is_qemu = on.backend == "qemu";
  SPACE_TRY(run({on.bed.script("bare-machine"), root, saved,
                 concat(pool, "/disks/", stored_name_of(session.template_digest())),
                 on.bed.path("guest-image"),
                 os::find_program(is_qemu ? "qemu-system-x86_64" : "firecracker")}));
  const auto shape =
      SPACE_TRY(parse<pb::MachineShape>(SPACE_TRY(os::read_file(AT_FDCWD, saved + "/shape"))));
  const std::unique_ptr<vmm> driver = is_qemu ? make_qemu() : make_firecracker();
  const contender bare{
      "the bare VMM's restore", [&] {
        return restore_bare(*driver, root, is_qemu ? "/usr/bin/qemu-system-x86_64" : "/vmm", shape);
      }};
  const schedule turns{on.bed.is_short() ? 2 : 5, 5, 3s, 100ms};

  race creation(on.bed, {"SPACE", [&]() -> result<seconds> {
                           const auto began = clock::now();
                           const pb::Session made = SPACE_TRY(on.create(api));
                           const seconds taken = clock::now() - began;
                           return api.remove(made.id()).map([&] { return taken; });
                         }});
  creation.add(bare, at_most(1.2));
  race resumption(on.bed, after_preparing(
                              "SPACE", [&] { return change_state(api, id, pb::SUSPENDED); },
                              [&] { return change_state(api, id, pb::RUNNING); }));
  resumption.add(bare, at_most(1.2));
  result<> done = creation.run(on.label("create, pool empty,"), turns).and_then([&] {
    return resumption.run(on.label("resume"), turns);
  });
  ::umount2((root + "/usr").c_str(), MNT_DETACH);
  return done;
}

result<> time_claims(const machines& on, const test_node& node, client& api,
                     const std::string& id) {
  pool_claims claims;
  const auto sample = [&]() -> result<seconds> {
    SPACE_TRY(wait_until("the pool has refilled", [&] { return has_warm_sandbox(on.bed, node); }));
    std::this_thread::sleep_for(100ms);
    const auto began = clock::now();
    const pb::Session made = SPACE_TRY(on.create(api));
    SPACE_TRY(run_true(api, made.id()));
    const seconds taken = clock::now() - began;
    claims.add(made.from_warm_pool());
    SPACE_TRY(api.remove(made.id()));
    return wait_until("the pool has refilled", [&] { return has_warm_sandbox(on.bed, node); })
        .map([&] { return taken; });
  };
  race contest(on.bed, {"SPACE", sample, [&]() -> result<pool_claims> { return claims; }});
  contest.add(
      {"a command in a running one", [&] { return time_of([&] { return run_true(api, id); }); }},
      at_most(1.5));
  return contest.run(on.label("create + first command"), {on.bed.is_short() ? 2 : 5, 5, 4s, 100ms});
}

result<> measure_branches(const machines& on, const test_node& node, client& api,
                          const std::string& id) {
  constexpr int count = 10;
  SPACE_TRY(run_in(api, id, write_random("/dev/shm/held", 256 * mebibyte)));
  SPACE_TRY(start_in_background(api, id, {"sleep", "infinity"}));
  const std::string snapshot = SPACE_TRY(take_snapshot(api, id));
  const double disk_before = SPACE_TRY(node.mebibytes_on_disk());
  pool_claims claims;
  double memory = 0;
  for (const std::string& branch : SPACE_TRY(branch_and_run(api, snapshot, count, claims)))
    memory += static_cast<double>(SPACE_TRY(api.inspect(branch)).usage().memory_bytes()) / mebibyte;
  const double disk = SPACE_TRY(node.mebibytes_on_disk()) - disk_before;
  print_line({.work = on.label("a branch's own memory, of 10 from a parent with 256 MiB,"),
              .score = memory / count,
              .unit = " MiB"});
  print_line({.work = "its disk", .score = disk / count, .unit = " MiB"});
  return {};
}

}  // namespace

result<> microvm_row(testbed& bed) {
  SPACE_TRY(run({bed.script("../config/make-guest-image"), bed.binaries(), bed.path("guest-image"),
                 bed.guest_kernel()}));
  const machines on = SPACE_TRY(find_backend(bed));
  SPACE_TRY(time_restores(on));
  const auto node = SPACE_TRY(on.node("machines", "warm_pool.min = 1\nwarm_pool.max = 1\n"));
  client api = SPACE_TRY(node->connect());
  const std::string id = SPACE_TRY(on.create(api)).id();
  SPACE_TRY(time_claims(on, *node, api, id));
  SPACE_TRY(compare_tours(bed, on.place(), tour_of_sessions(bed, *node, api, on.backend, nothing),
                          tour_of_sessions(bed, *node, api, "native", nothing)));
  return measure_branches(on, *node, api, id);
}

}  // namespace space::bench
