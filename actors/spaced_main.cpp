// spaced: does what needs root, drops it, and runs the actors until it is told to stop.
#include <getopt.h>
#include <malloc.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/utsname.h>

#include <caf/scoped_actor.hpp>
#include <csignal>
#include <iostream>

#include "actors/daemon.hpp"
#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "actors/support/loop_scheduler.hpp"
#include "runtime/cluster/moving_in.hpp"
#include "runtime/e2b/server.hpp"
#include "runtime/egress/engine.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/node/access.hpp"
#include "runtime/node/daemon_process.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/node_backends.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/os/files.hpp"
#include "runtime/remote/gateway.hpp"
#include "runtime/remote/tcp_port.hpp"

namespace space {
namespace {

constexpr const char* default_config = "/etc/space/spaced.toml";

constexpr std::string_view usage =
    R"(Usage: spaced [--state-dir DIR] [--config FILE] [OPTIONS]

Hosts sandboxes. Runs in the foreground, and logs JSON to stderr.
It starts as root, or else has only the Docker backend.
Sessions keep running when it stops, and the next start adopts them.

  --state-dir DIR   sessions, templates and the socket space.sock (default /var/lib/space)
  --config FILE     settings (default /etc/space/spaced.toml, if there is one)
  --cgroup PATH     where sandboxes live, unless native.cgroup says (default: its own cgroup)
  --stop-machines   instead, have each microVM write out its files, end it, and exit.
                    For the host's shutdown, once spaced has stopped.
  --move-into-cluster
                    instead, give a new cluster all that this single node has, and exit
  --version, --help
)";

struct arguments {
  std::string state_dir = "/var/lib/space";
  std::string config_file;
  std::string cgroup;
  std::string_view only_print;
  bool stops_machines = false;
  bool moves_in = false;
};

result<arguments> parse_arguments(int count, char** values) {
  constexpr std::array<option, 8> options{{{"state-dir", required_argument, nullptr, 's'},
                                           {"config", required_argument, nullptr, 'c'},
                                           {"cgroup", required_argument, nullptr, 'g'},
                                           {"stop-machines", no_argument, nullptr, 'm'},
                                           {"move-into-cluster", no_argument, nullptr, 'j'},
                                           {"version", no_argument, nullptr, 'v'},
                                           {"help", no_argument, nullptr, 'h'}}};
  arguments given;
  for (int found = 0;
       (found = ::getopt_long(count, values, ":h", options.data(), nullptr)) != -1;) {
    if (found == 's') given.state_dir = optarg;
    if (found == 'c') given.config_file = optarg;
    if (found == 'g') given.cgroup = optarg;
    if (found == 'm') given.stops_machines = true;
    if (found == 'j') given.moves_in = true;
    if (found == 'v') given.only_print = "spaced " SPACE_VERSION "\n";
    if (found == 'h') given.only_print = usage;
    if (found == ':') return fail(code::INVALID, values[optind - 1], " needs a value");
    if (found == '?')
      return fail(code::INVALID, "unknown option ", values[optind - 1], "; see --help");
  }
  if (optind < count)
    return fail(code::INVALID, "unexpected argument ", values[optind], "; see --help");
  return given;
}

result<config> load_config(std::string file) {
  if (file.empty() && !os::exists(AT_FDCWD, default_config)) return config();
  if (file.empty()) file = default_config;
  return parse_config(SPACE_TRY(os::read_file(AT_FDCWD, file, mebibyte)), file);
}

result<os::unique_fd> catch_stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) ::sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return SPACE_FD(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals");
}

/// So that each port is known, and closed to sandboxes, before anything listens on it. What fails
/// here fails again, and is reported, when it is served.
std::vector<os::unique_fd> reserve_ports(config& settings) {
  std::vector wanted{&settings.admin_listen};
  if (settings.metrics_listen) wanted.push_back(&*settings.metrics_listen);
  // Those that are named go first, or the kernel might pick one of them for another.
  std::ranges::sort(wanted, std::greater(), &endpoint::port);
  std::vector<os::unique_fd> reserved;
  reserved.reserve(wanted.size());
  for (endpoint* where : wanted)
    reserved.push_back(remote::bind_port(*where, "").value_or(os::unique_fd()));
  return reserved;
}

struct doors {
  remote::entrance remote;
  remote::entrance e2b;
  os::unique_fd listener;
  os::unique_fd stop_signals;
  int launcher_lifeline;
};

result<> serve(const local_daemon& daemon, services& host, const tls_identity& of_operator,
               doors& open) {
  const caf::scoped_actor self(daemon.home_system());
  SPACE_TRY(ask_and_wait<pb::Done>(self, daemon, await_ready()));
  const endpoint& admin = host.settings.admin_listen;
  start_serving order{std::make_shared<os::unique_fd>(std::move(open.listener)), {}};
  order.admin_access.set_host(admin.host);
  order.admin_access.set_port(SPACE_TRY(publish_daemon(daemon, admin.host, admin.port)));
  host.egress->refuse_port(order.admin_access.port());
  order.admin_access.set_ca_certificate(of_operator.ca_certificate);
  order.admin_access.set_certificate(of_operator.certificate);
  order.admin_access.set_key(of_operator.key);
  caf::anon_send(daemon, std::move(order));
  announce_readiness();
  log::info("ready", {{"version", SPACE_VERSION}});

  std::array<pollfd, 2> ends{
      {{open.stop_signals.get(), POLLIN, 0}, {open.launcher_lifeline, POLLIN, 0}}};
  SPACE_SYS(::poll(ends.data(), ends.size(), -1), "wait for a signal");
  if (ends[1].revents != 0) return fail(code::INTERNAL, "the launcher has died");
  log::info("stopping; sessions keep running");
  return {};
}

result<> run_actors(services& host, const access_list& access, doors& open,
                    const std::optional<cluster::identity>& issued) {
  const config& settings = host.settings;
  for (const auto& where : {std::optional(settings.admin_listen), settings.metrics_listen,
                            settings.remote_listen, settings.e2b_listen}) {
    if (where) host.egress->refuse_port(where->port);
  }
  quotas::show_in(host.metrics);
  if (const auto& where = settings.metrics_listen) {
    const auto served = host.metrics.serve(*where, [&host] {
      return metrics::resources{host.backends.measure_all(),
                                host.templates.measure_storage().value_or(pb::StorageUse())};
    });
    if (!served) log::error("no metrics", {{"cause", served.error().message}});
  }
  const node_identities identities =
      issued ? node_identities{issued->tls, issued->tls} : SPACE_TRY(make_identities());
  cluster_config actor_config;
  issued ? actor_config.hang_up_after(settings.cluster.lease) : actor_config.stay_silent();
  SPACE_TRY(actor_config.present(identities.node));
  schedule_on(actor_config, host.loop);
  caf::actor_system system(actor_config);

  std::optional<remote::gateway> gateway;
  gateway.emplace(std::move(open.remote), host.keys, host.egress->next_loop(), host.metrics);
  auto e2b_server =
      SPACE_TRY(e2b::server::start(std::move(open.e2b), settings, host.kept, *gateway));
  const local_daemon daemon = spawn_daemon(system, host, access, *gateway);
  auto outcome = serve(daemon, host, identities.of_operator, open);
  caf::anon_send_exit(daemon, caf::exit_reason::user_shutdown);
  system.await_all_actors_done();
  e2b_server.reset();
  gateway.reset();  // No sooner, or the actors would take its clients for gone and end their runs.
  host.finish();
  return outcome;
}

result<> run(const arguments& given) {
  config settings = SPACE_TRY(load_config(given.config_file));
  if (settings.cgroup.empty()) settings.cgroup = given.cgroup;
  SPACE_TRY(log::set_level(settings.log_level));
  const auto issued = SPACE_TRY(cluster::settle_config(settings));
  if (given.moves_in && !issued)
    return fail(code::INVALID, "the config has no [cluster] to move into");
  SPACE_TRY(node_backends::check_user(settings));
  SPACE_TRY(start_clean());
  const state_folder state = SPACE_TRY(state_folder::open(given.state_dir));
  if (given.stops_machines) return node_backends::stop_machines(settings, state);
  utsname names{};
  ::uname(&names);
  const auto backends = SPACE_TRY(node_backends::open(settings, state, names.nodename));
  const access_list access(settings);
  const auto kept =
      SPACE_TRY(private_state::open(SPACE_TRY(state.private_folder()), settings, given.moves_in));
  auto entrance = SPACE_TRY(remote::entrance::open(settings, state, *kept, names.nodename));
  auto e2b_entrance = SPACE_TRY(e2b::open_entrance(settings, state, *kept, names.nodename));
  const auto reserved = reserve_ports(settings);
  doors open{std::move(entrance), std::move(e2b_entrance), SPACE_TRY(state.listen()),
             SPACE_TRY(catch_stop_signals()), backends->lifeline()};
  if (!settings.only_docker && ::geteuid() == 0)
    SPACE_TRY(drop_root(launcher::first_id_of(settings.first_id, launcher::daemon_range)));

  event_loop loop;
  services host(std::move(settings), loop, backends->all(), backends->templates(), *kept);
  if (host.cluster) SPACE_TRY(host.cluster->join());
  if (given.moves_in) return cluster::move_in(host, *host.cluster);
  return run_actors(host, access, open, issued);
}

}  // namespace
}  // namespace space

int main(int count, char** values) {
  using namespace space;
  // Frame buffers are reused, not mapped and unmapped each time.
  ::mallopt(M_MMAP_THRESHOLD, 2 * max_data_bytes);
  ::mallopt(M_TRIM_THRESHOLD, 8 * stream_window);
  const auto given = parse_arguments(count, values);
  if (given && !given->only_print.empty()) {
    std::cout << given->only_print;
    return 0;
  }
  const result<> outcome = given.and_then(run);
  if (!outcome) log::error(outcome.error().message);
  return outcome ? 0 : 1;
}
