// Egress beside nginx and Squid. bench/servers sets those up, and bench/load is the client.
#include <filesystem>
#include <functional>

#include "bench/proxied.hpp"
#include "bench/race.hpp"
#include "bench/rows.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

/// Where the clients run, and the name by which they reach the upstream from there.
struct route {
  std::string name;
  program load;
  std::string host;

  /// Without the port, wrk would need an /etc/services.
  std::string url(std::string_view path) const {
    return concat("https://", host, ".bench.test:443", path);
  }
};

route peer_route(const testbed& bed, std::string name, std::string host) {
  return {std::move(name), {bed.path("servers/kit/load")}, std::move(host)};
}

contender loading(const route& way, const program& arguments, uint64_t expected_bytes = 0) {
  return {way.name, std::bind_front(time_of_load, way.load + arguments, expected_bytes)};
}

schedule one_load_a_turn(const testbed& bed) {
  return {.rounds = bed.is_short() ? 2 : 7, .samples_per_turn = 1, .longest_turn = seconds(1)};
}

figures rates_of(const measurement& record) {
  auto show = [](seconds each) { return rounded(1 / each.count()) + "/s"; };
  return {show(record.percentile(50)), show(record.percentile(99))};
}

}  // namespace

result<> https_row(testbed& bed) {
  const proxied ours = SPACE_TRY(set_up_proxy(bed));
  std::vector<route> routes{{"SPACE", ours.load, "api"}, peer_route(bed, "nginx", "nginx")};
  if (!bed.leaves_out("squid")) routes.push_back(peer_route(bed, "squid", "squid"));
  for (const char* style : {"kept-alive", "fresh"}) {
    std::vector<contender> contenders;
    contenders.reserve(routes.size());
    for (const route& way : routes)
      contenders.push_back(
          loading(way, {style, way.url("/keyed/small"), bed.is_short() ? "2" : "5"}));
    const auto records = SPACE_TRY(take_turns(contenders, one_load_a_turn(bed)));
    for (const measurement& peer : std::span(records).subspan(1)) {
      print_line({.work = concat("inspected HTTPS requests, ", style, " connections"),
                  .ours = rates_of(records.front()),
                  .peer = peer.name,
                  .theirs = rates_of(peer),
                  .score = peer.percentile(50) / records.front().percentile(50),
                  .unit = times_the_speed,
                  .goal = at_least(peer.name == "squid" ? 2 : 0.7)});
    }
  }
  return {};
}

result<> download_row(testbed& bed) {
  const proxied ours = SPACE_TRY(set_up_proxy(bed));
  const uint64_t bytes = bed.is_short() ? 256 * mebibyte : gibibyte;
  SPACE_TRY(run(write_random(bed.path("servers/large"), bytes)));
  ::sync();
  auto download = [bytes](const route& way, const char* path) {
    return loading(way, {"download", way.url(path)}, bytes);
  };

  race inspected(bed, download({"SPACE", ours.load, "api"}, "/keyed/large"));
  inspected.add(download(peer_route(bed, "nginx", "nginx"), "/keyed/large"), at_least(0.8));
  if (!bed.leaves_out("squid"))
    inspected.add(download(peer_route(bed, "squid", "squid"), "/keyed/large"), {});
  SPACE_TRY(inspected.run("download, inspected and scrubbed", one_load_a_turn(bed), bytes));

  race opaque(bed, download({"SPACE", ours.load, "opaque"}, "/large"));
  opaque.add(download(peer_route(bed, "nginx stream", "stream"), "/large"), at_least(0.8));
  SPACE_TRY(opaque.run("download, opaque", one_load_a_turn(bed), bytes));
  std::filesystem::remove(bed.path("servers/large"));
  return {};
}

result<> connections_row(testbed& bed) {
  const proxied ours = SPACE_TRY(set_up_proxy(bed));
  client api = SPACE_TRY(ours.node->connect());
  const int count = bed.is_short() ? 500 : 5000;
  // Each returns spaced's memory while its connections are open.
  auto hold = [&](int connections) -> result<double> {
    const program argv{"python3", "/kit/hold.py", "api.bench.test", concat(connections)};
    pb::Exec request;
    request.mutable_argv()->Add(argv.begin(), argv.end());
    command holder = SPACE_TRY(api.exec(ours.session, request));
    const auto first_words = SPACE_TRY(holder.read());
    const uint64_t bytes = SPACE_TRY(ours.node->memory_bytes());
    const command_result end = SPACE_TRY(holder.finish());
    if (end.exit.status() == 0) return static_cast<double>(bytes);
    return fail(code::INTERNAL, "hold.py failed: ", first_words ? first_words->data.view() : "",
                end.errors);
  };
  const double with_one = SPACE_TRY(hold(1));
  const double each = (SPACE_TRY(hold(count)) - with_one) / count / kibibyte;
  print_amount(concat("an open inspected connection, of ", count), each, " KiB", at_most(100));
  return {};
}

}  // namespace space::bench
