// Each operation at a usual size, and again once that has grown to ten times as much.
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "bench/proxied.hpp"
#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "bench/session_work.hpp"
#include "runtime/client/copy.hpp"
#include "runtime/client/snapshot_stream.hpp"
#include "runtime/os/files.hpp"

namespace space::bench {
namespace {

// The targets: for work that should not depend on the size, and for work that is the size.
constexpr double unaffected = 1.5;
constexpr double in_proportion = 12;

struct operation {
  std::string name;
  double limit;
  int samples;
  std::function<result<seconds>()> sample;
};

template <class Work>
operation timing(std::string name, double limit, int samples, Work work) {
  return {std::move(name), limit, samples,
          [work] { return time_of([&] { return work().map([](const auto&...) {}); }); }};
}

result<> drain(command reader) {
  while (SPACE_TRY(reader.read())) continue;
  return {};
}

class growth {
 public:
  growth(testbed& bed, std::unique_ptr<test_node> node, client api)
      : bed_(bed), node_(std::move(node)), api_(std::move(api)) {}

  result<> of_rules(const proxied& through) {
    pb::ChangeNetwork change;
    change.set_session(through.session);
    // One in ten is for the host that the requests go to.
    const auto add = [&](int index) -> result<> {
      if (index == 0) return {};  // The session came with one.
      change.mutable_allow()->add_rules(index % 10 == 0 ? concat("GET api.bench.test/", index, "/*")
                                                        : concat("host-", index, ".bench.test"));
      if (index % 10 < 9) return {};
      SPACE_TRY(api_.change_network(change));
      change.clear_allow();
      return {};
    };
    pb::ChangeNetwork renewal = change;
    renewal.mutable_revoke()->add_rules("host-1.bench.test");
    renewal.mutable_allow()->add_rules("host-1.bench.test");
    const program load =
        through.load + program{"kept-alive", "https://api.bench.test:443/keyed/small", "1"};
    return compare(
        "rules", 100, add,
        {{"a proxied request", unaffected, 3, [&] { return time_of_load(load, 0); }},
         timing("allow", in_proportion, 30, [&] { return api_.change_network(renewal); }),
         exec_in(through.session)});
  }

  result<> of_secrets() {
    const auto set = [this](int index) {
      pb::SetSecret secret;
      secret.set_name(concat("KEY_", index));
      secret.set_value(concat("value-of-key-", index, '-', ++serial_));
      secret.add_hosts(concat("host-", index, ".bench.test"));
      return api_.set_secret(secret).map([](const auto&) {});
    };
    return compare("secrets", 20, set,
                   {timing("secret set", unaffected, 20, [&] { return set(0); }),
                    timing("secret ls", in_proportion, 30, [&] { return api_.secrets(); })});
  }

  result<> of_labels() {
    pb::CreateSession request;
    const auto add = [&](int index) {
      pb::Label& label = *request.add_labels();
      label.set_key(concat("key-", index));
      label.set_value(std::string(40, 'v'));
      return nothing();
    };
    return compare("labels", 6, add, {creation(request)});
  }

  result<> of_audit_records() {
    const std::string id = SPACE_TRY(api_.create({})).id();
    pb::ReadAudit whole;
    whole.set_session(id);
    // A command leaves two.
    const auto add = [&](int index) { return index % 2 == 0 ? run_true(api_, id) : nothing(); };
    return compare(
        "audit records", 1000, add,
        {timing("audit", in_proportion, 9, [&] { return api_.read_audit(whole).and_then(drain); }),
         timing("audit verify", in_proportion, 9, [&] { return api_.verify_audit(id); }),
         exec_in(id)});
  }

  result<> of_processes() {
    const std::string id = SPACE_TRY(api_.create({})).id();
    pb::Exec sleeper;
    sleeper.add_argv("/bin/sleep");
    sleeper.add_argv("infinity");
    const auto add = [&](int /*index*/) -> result<> {
      const pb::Process started = SPACE_TRY(api_.start(id, sleeper));
      if (!started.has_exit()) return {};
      return fail(code::INTERNAL, "sleep has ended: ", started.exit().message());
    };
    SPACE_TRY(compare("processes", 30, add, {exec_in(id), timing("ps", in_proportion, 30, [&] {
                                               return api_.processes(id);
                                             })}));
    return api_.remove(id);
  }

  result<> of_clients() {
    rlimit files{};
    SPACE_SYS(::getrlimit(RLIMIT_NOFILE, &files), "read the limit of open files");
    files.rlim_cur = files.rlim_max;
    SPACE_SYS(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit of open files");
    const std::string id = SPACE_TRY(api_.create({})).id();
    std::vector<client> others;
    const auto add = [&](int /*index*/) {
      return node_->connect().and_then(
          [&](client fresh) { return run_true(others.emplace_back(std::move(fresh)), id); });
    };
    const auto visit = [&] {
      return node_->connect().and_then([&](client fresh) { return run_true(fresh, id); });
    };
    return compare("clients", 100, add,
                   {exec_in(id), timing("connect + exec", unaffected, 100, visit)});
  }

  result<> of_subscribers() {
    const std::string id = SPACE_TRY(api_.create({})).id();
    std::vector<command> feeds;
    const auto add = [&](int /*index*/) -> result<> {
      client fresh = SPACE_TRY(node_->connect());
      feeds.push_back(SPACE_TRY(fresh.subscribe([](const pb::Lifecycle&) {})));
      return {};
    };
    const auto two_events = [&] {
      return change_state(api_, id, pb::PAUSED).and_then([&] {
        return change_state(api_, id, pb::RUNNING);
      });
    };
    return compare("subscribers", 20, add,
                   {timing("pause + resume", in_proportion, 30, two_events)});
  }

  result<> of_files() {
    const std::string folder = bed_.path("scale-folder");
    const std::string copy = bed_.path("scale-copy");
    SPACE_TRY(os::make_folder(AT_FDCWD, folder));
    const auto add = [&](int index) -> result<> {
      const os::unique_fd file =
          SPACE_TRY(os::open_at(AT_FDCWD, concat(folder, '/', index), O_WRONLY | O_CREAT, 0644));
      return os::write_all(file.get(), std::string(1000, 'x'));
    };
    std::string id;
    const auto inwards = [&]() -> result<seconds> {
      id = SPACE_TRY(api_.create({})).id();
      return time_of([&] { return copy_in(api_, id, folder, "/folder", {}, copy_mode::exact); });
    };
    const auto outwards = [&] {
      std::filesystem::remove_all(copy);
      return time_of([&] { return copy_out(api_, id, "/folder", copy, {}, copy_mode::exact); });
    };
    const auto diff = [&](const std::string& since) {
      pb::ReadSnapshot request = read_request(id, pb::ReadSnapshot::CHANGES);
      request.set_since(since);
      return time_of([&] { return api_.read_snapshot(request).and_then(drain); });
    };
    const auto diff_of_one = [&]() -> result<seconds> {
      const std::string before = SPACE_TRY(take_snapshot(api_, id));
      SPACE_TRY(run_in(api_, id, write_random("/folder/0", 1000)));
      return diff(before);
    };
    SPACE_TRY(compare("files in a folder", 1000, add,
                      {{"`cp` in", in_proportion, 3, inwards},
                       {"`cp` out", in_proportion, 3, outwards},
                       {"diff of all", in_proportion, 3, [&] { return diff(""); }},
                       {"diff of one", unaffected, 7, diff_of_one}}));
    for (const std::string& each : {folder, copy}) std::filesystem::remove_all(each);
    return {};
  }

  result<> of_snapshots() {
    pb::Rollback back;
    const std::string id = SPACE_TRY(api_.create({})).id();
    back.set_session(id);
    const auto add = [&](int /*index*/) -> result<> {
      SPACE_TRY(run_in(api_, id, write_random("/change", 1000)));
      back.set_snapshot(SPACE_TRY(take_snapshot(api_, id)));
      return {};
    };
    const auto one_more = [&]() -> result<seconds> {
      const seconds taken = SPACE_TRY(time_of([&] { return add(0); }));
      SPACE_TRY(api_.remove_snapshot(back.snapshot()));
      return taken;
    };
    return compare("snapshots of one session", 30, add,
                   {timing("history", in_proportion, 30, [&] { return api_.snapshots(id); }),
                    timing("rollback", unaffected, 9, [&] { return api_.rollback(back); }),
                    {"write + snapshot", unaffected, 9, one_more}});
  }

  result<> of_sessions() {
    std::vector<std::string> ids;
    const auto add = [&](int /*index*/) -> result<> {
      ids.push_back(SPACE_TRY(api_.create({})).id());
      return {};
    };
    const auto removal = [&]() -> result<seconds> {
      const std::string id = SPACE_TRY(api_.create({})).id();
      std::this_thread::sleep_for(refill_time);
      return time_of([&] { return api_.remove(id); });
    };
    // Until every session has found its sandbox again.
    const auto restart = [&]() -> result<> {
      node_->kill();
      node_ = SPACE_TRY(start_proxy_node(bed_, false));
      api_ = SPACE_TRY(node_->connect());
      for (const std::string& id : ids) {
        if (SPACE_TRY(api_.inspect(id)).state() != pb::RUNNING)
          return fail(code::INTERNAL, id, " has stopped");
      }
      return {};
    };
    const pb::CreateSession plain;
    return compare("sessions", 100, add,
                   {creation(plain),
                    timing("exec", unaffected, 100, [&] { return run_true(api_, ids.front()); }),
                    timing("inspect", unaffected, 100, [&] { return api_.inspect(ids.front()); }),
                    {"rm", unaffected, 20, removal},
                    timing("ls", in_proportion, 30, [&] { return api_.list(); }),
                    timing("restart", in_proportion, 1, restart)});
  }

 private:
  static constexpr std::chrono::milliseconds refill_time{25};  // Of the warm pool.

  operation exec_in(const std::string& session) {
    return timing("exec", unaffected, 100, [this, session] { return run_true(api_, session); });
  }

  operation creation(const pb::CreateSession& request) {
    return {"create + first command", unaffected, 20, [this, &request]() -> result<seconds> {
              std::this_thread::sleep_for(refill_time);
              const auto start = clock::now();
              const std::string id = SPACE_TRY(api_.create(request)).id();
              SPACE_TRY(run_true(api_, id));
              const seconds taken = clock::now() - start;
              SPACE_TRY(api_.remove(id));
              return taken;
            }};
  }

  result<measurement> measure(const operation& each, int size) const {
    measurement record{concat("with ", size)};
    for (int taken = 0; taken < (bed_.is_short() ? (each.samples + 2) / 3 : each.samples); ++taken)
      record.samples.push_back(SPACE_TRY(each.sample()));
    std::ranges::sort(record.samples);
    return record;
  }

  result<> compare(const char* things, int usual, const std::function<result<>(int)>& add_one,
                   const std::vector<operation>& operations) const {
    if (bed_.is_short()) usual = std::max(usual / 10, 1);
    std::vector<measurement> before;
    before.reserve(operations.size());
    for (int index = 0; index < usual; ++index) SPACE_TRY(add_one(index));
    for (const operation& each : operations) before.push_back(SPACE_TRY(measure(each, usual)));
    for (int index = usual; index < 10 * usual; ++index) SPACE_TRY(add_one(index));
    for (size_t index = 0; index < operations.size(); ++index) {
      const operation& each = operations[index];
      print_comparison(concat(each.name, ", with ", 10 * usual, ' ', things),
                       SPACE_TRY(measure(each, 10 * usual)), before[index], at_most(each.limit));
    }
    return {};
  }

  testbed& bed_;
  std::unique_ptr<test_node> node_;
  client api_;
  int serial_ = 0;
};

}  // namespace

result<> scale_row(testbed& bed) {
  proxied through = SPACE_TRY(set_up_proxy(bed));
  client api = SPACE_TRY(through.node->connect());
  growth grown(bed, std::move(through.node), std::move(api));
  SPACE_TRY(grown.of_rules(through));
  // Those that leave work in the background come last.
  for (const auto next : {&growth::of_secrets, &growth::of_labels, &growth::of_audit_records,
                          &growth::of_clients, &growth::of_subscribers, &growth::of_processes,
                          &growth::of_snapshots, &growth::of_files, &growth::of_sessions})
    SPACE_TRY((grown.*next)());
  return {};
}

}  // namespace space::bench
