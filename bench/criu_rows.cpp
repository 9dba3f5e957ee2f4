#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/disk_image.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t held_bytes = 64 * mebibyte;

/// A script that a node takes for CRIU. It runs the real one, and notes how long that lived. So
/// bare CRIU is timed on the very same sandbox, with what is done at its stages.
class criu_stopwatch {
 public:
  static result<criu_stopwatch> create(const std::string& path) {
    const char* criu = std::getenv("BENCH_CRIU");
    if (criu == nullptr) return fail(code::INVALID, "start the benchmark with bench/run");
    const auto script = SPACE_TRY(os::open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    SPACE_TRY(os::write_all(script.get(),
                            concat("#!/bin/bash\nstart=${EPOCHREALTIME/.}\n'", criu, "' \"$@\"\n",
                                   "echo $((${EPOCHREALTIME/.} - start)) >>\"$0.runs\"\n")));
    return criu_stopwatch(path + ".runs");
  }

  /// The runs of CRIU during `work`, of which there must be `count`, added up.
  result<seconds> during(const step& work, size_t count) const {
    ::unlink(runs_.c_str());
    SPACE_TRY(work());
    const std::string text = SPACE_TRY(os::read_file(AT_FDCWD, runs_));
    const auto lines = split(text, "\n");
    if (lines.size() != count)
      return fail(code::INTERNAL, "CRIU ran ", lines.size(), " times, not ", count);
    std::chrono::microseconds total{};
    for (const std::string_view line : lines)
      total += std::chrono::microseconds(to_number<int64_t>(line).value_or(0));
    return total;
  }

 private:
  explicit criu_stopwatch(std::string runs) : runs_(std::move(runs)) {}

  std::string runs_;
};

result<std::string> start_python(client& node) {
  std::string id = SPACE_TRY(node.create({})).id();
  pb::Exec python;
  python.add_argv("python3");
  python.add_argv("-c");
  python.add_argv(concat("import os, socket\ndata = os.urandom(", held_bytes,
                         ")\nserver = socket.create_server(('', 8000))\n",
                         "open('/ready', 'w').close()\nserver.accept()"));
  SPACE_TRY(node.start(id, python));
  SPACE_TRY(run_in(node, id, {"timeout", "60", "sh", "-c", "until [ -e /ready ]; do :; done"}));
  return id;
}

/// What it takes to make as much durable, in an image like the pool's.
result<seconds> time_flush(const storage::disk_image& image) {
  const auto file =
      SPACE_TRY(os::open_at(image.root(), "pages", O_WRONLY | O_CREAT | O_TRUNC, 0600));
  SPACE_TRY(os::write_all(file.get(), std::string(held_bytes, 'x')));
  return time_of([&]() -> result<> {
    SPACE_SYS(::fsync(file.get()), "flush a file");
    return {};
  });
}

class live_session {
 public:
  live_session(client& node, std::string id, const criu_stopwatch& criu)
      : node_(node), id_(std::move(id)), criu_(criu) {}

  result<> snapshot() {
    snapshots_.push_back(SPACE_TRY(take_snapshot(node_, id_)));
    return {};
  }

  /// Of the first snapshot, or of the session itself.
  result<> branch(uint32_t count, bool is_live = false) {
    pool_claims unused;
    branches_ = SPACE_TRY(branch_and_run(node_, is_live ? id_ : snapshots_.front(), count, unused));
    return {};
  }

  /// Removes all but the first snapshot, and lets the node finish with that.
  result<> tidy() {
    for (const std::string& id : std::exchange(branches_, {})) SPACE_TRY(node_.remove(id));
    for (; snapshots_.size() > 1; snapshots_.pop_back())
      SPACE_TRY(node_.remove_snapshot(snapshots_.back()));
    std::this_thread::sleep_for(200ms);
    return {};
  }

  contender whole(step work) {
    return after_preparing("SPACE", [this] { return tidy(); }, std::move(work));
  }

  result<seconds> within_criu(const step& work, size_t runs = 1) {
    SPACE_TRY(tidy());
    return criu_.during(work, runs);
  }

 private:
  client& node_;
  std::string id_;
  const criu_stopwatch& criu_;
  std::vector<std::string> snapshots_;
  std::vector<std::string> branches_;
};

}  // namespace

result<> criu_row(testbed& bed) {
  constexpr uint32_t many = 10;
  const auto criu = SPACE_TRY(criu_stopwatch::create(bed.path("criu")));
  const auto host = SPACE_TRY(
      bed.another_node("criu-node", concat("native.criu = '", bed.path("criu"),
                                           "'\nsnapshots.interval = '0'\nmetrics.listen = ''\n")));
  client node = SPACE_TRY(host->connect());
  const auto folder = SPACE_TRY(os::open_at(AT_FDCWD, bed.path(""), O_RDONLY | O_DIRECTORY));
  const auto bare_disk = SPACE_TRY(storage::disk_image::open(folder.get(), "criu.img", gibibyte));
  live_session python(node, SPACE_TRY(start_python(node)), criu);
  const step snapshot = [&] { return python.snapshot(); };
  const step restore = [&] { return python.branch(1); };
  SPACE_TRY(snapshot());
  const schedule turns{bed.is_short() ? 2 : 5, 3, 2s};
  const std::string size = concat(", with ", format_size(held_bytes), " in Python");

  race dumps(bed, python.whole(snapshot));
  const auto dump = [&] { return python.within_criu(snapshot); };
  const auto durable_dump = [&]() -> result<seconds> {
    return SPACE_TRY(dump()) + SPACE_TRY(time_flush(bare_disk));
  };
  dumps.add({"CRIU + fsync", durable_dump}, at_most(1.2));
  dumps.add({"CRIU, not durable", dump}, {});
  SPACE_TRY(dumps.run("snapshot" + size, turns));

  race restores(bed, python.whole(restore));
  restores.add({"CRIU", [&] { return python.within_criu(restore); }}, at_most(1.2));
  SPACE_TRY(restores.run("restore + first command" + size, turns));

  SPACE_TRY(python.within_criu([&] { return python.branch(many, true); }, 1 + many));  // One dump.
  race fans(bed, python.whole([&] { return python.branch(many); }));
  const auto in_a_row = [&]() -> result<seconds> {
    seconds total{};
    for (uint32_t done = 0; done < many; ++done) total += SPACE_TRY(python.within_criu(restore));
    return total;
  };
  fans.add({"10 × CRIU", in_a_row}, at_most(0.75));
  return fans.run("the restores of `branch -n 10`, all answering", turns);
}

}  // namespace space::bench
