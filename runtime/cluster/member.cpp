#include "runtime/cluster/member.hpp"

#include <libpq-fe.h>
#include <netdb.h>

#include <ctime>

#include "runtime/egress/engine.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/os/text.hpp"
#include "runtime/remote/tcp_port.hpp"

namespace space::cluster {
namespace {

pb::NodeRecord own_record(const services& host) {
  const config& settings = host.settings;
  pb::NodeRecord own;
  own.set_name(settings.node_name);
  own.set_host(remote::bare_host(settings.cluster.address));
  own.set_port(settings.cluster.address.port);
  for (const auto& where : {settings.metrics_listen, settings.remote_listen, settings.e2b_listen}) {
    if (where) own.add_other_ports(where->port);
  }
  own.set_folder(host.kept.folder_mark);
  own.set_started_unix_ms(unix_ms_now());
  own.set_lease_ms(settings.cluster.lease.count());
  return own;
}

std::vector<endpoint> database_places(const std::string& url) {
  constexpr uint16_t usual_port = 5432;
  const owned<PQconninfoOption> options(::PQconninfoParse(url.c_str(), nullptr), ::PQconninfoFree);
  std::map<std::string, std::vector<std::string_view>> lists;
  for (const auto* each = options.get(); each != nullptr && each->keyword != nullptr; ++each) {
    if (each->val != nullptr) lists[each->keyword] = split(each->val, ",");
  }
  if (lists["port"].empty()) lists["port"].emplace_back();
  std::vector<endpoint> places;
  for (const char* key : {"host", "hostaddr"}) {
    for (const std::string_view host : lists[key]) {
      for (const std::string_view port : lists["port"])
        places.push_back({lower_case(host), to_number<uint16_t>(port).value_or(usual_port)});
    }
  }
  return places;
}

std::vector<egress::address> addresses_of(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const owned<addrinfo> all(first, ::freeaddrinfo);
  std::vector<egress::address> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST);
    if (const auto parsed = egress::parse_address(text.data())) found.push_back(*parsed);
  }
  return found;
}

std::string in_utc(int64_t unix_ms) {
  const std::time_t seconds = unix_ms / 1000;
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%F %T UTC", ::gmtime_r(&seconds, &parts))};
}

}  // namespace

result<std::optional<identity>> settle_config(config& settings) {
  const cluster_settings& given = settings.cluster;
  const std::map<const char*, bool> has{
      {"database", !given.database.empty()},     {"bucket", !given.bucket.empty()},
      {"access_key", !given.access_key.empty()}, {"secret_key", !given.secret_key.empty()},
      {"identity", !given.identity.empty()},     {"address", given.address.port != 0}};
  std::string missing;
  for (const auto& [key, is_there] : has) missing += is_there ? "" : concat(" cluster.", key);
  if (!given.control_only && std::ranges::none_of(has, [](auto each) { return each.second; }))
    return std::nullopt;
  if (!missing.empty()) return fail(code::INVALID, "a node of a cluster also needs:", missing);
  if (const auto place = bucket::place_of(given.bucket); !place)
    return within(place.error(), "cluster.bucket");
  if (settings.only_docker || !settings.docker_socket.empty() ||
      (::geteuid() != 0 && !given.control_only)) {
    return fail(
        code::UNSUPPORTED,
        "a node of a cluster keeps its sessions in its pool, so it starts as root and has no "
        "[docker]; only one with cluster.control_only needs no root");
  }
  auto own = load_identity(given.identity);
  if (!own) return within(own.error(), "cluster.identity");
  if (!settings.node_name.empty() && lower_case(settings.node_name) != own->name)
    return fail(code::INVALID, "node.name is not the name in its certificate, ",
                in_quotes(own->name));
  settings.node_name = own->name;
  if (settings.admin_listen.port == 0) settings.admin_listen = given.address;
  if (settings.secrets_key_file.empty())
    settings.secrets_key_file = concat(given.identity, '/', master_key_file);
  settings.remote_names.push_back(given.address.host);
  return *own;
}

member::member(services& host)
    : pool(dynamic_cast<native_backend*>(&host.backends.named("native"))),
      rows(host.state),
      lease(rows, host.state, own_record(host), pool != nullptr ? &pool->root_helper() : nullptr),
      objects(host.settings.cluster, host.kept.public_roots),
      stored(objects, rows, host.kept.sealer, lease),
      files(stored, rows, pool),
      host_(host) {}

result<> member::join() {
  SPACE_TRY(lease.join());
  host_.egress->holds_lease = [this](uint64_t epoch) { return lease.holds(epoch); };
  refuse_own_places();
  show_figures();
  return {};
}

void member::finish() {
  host_.state.stop_persisting();
  objects.is_stopping = true;
  lease.stop();
  for (workers* each : {&dialers, &lookups, &uploads, &fetches}) each->finish();
}

void member::refuse_own_places() {
  std::set<egress::destination> refused;
  const auto refuse = [&](const endpoint& place, bool may_be_shared) {
    const std::string host = remote::bare_host(place);
    refused.insert({host, place.port});
    for (const egress::address& each : addresses_of(host)) {
      if (!may_be_shared || kind_of(each) != egress::address_kind::public_internet)
        refused.insert({each.text(), place.port});
    }
  };
  const cluster_settings& settings = host_.settings.cluster;
  for (const endpoint& place : database_places(settings.database)) refuse(place, false);
  // A cloud's addresses serve all of its customers.
  refuse(bucket::place_of(settings.bucket).value_or(endpoint()), true);
  const auto now = lease.latest();
  for (const pb::NodeRecord& node : now->nodes) {
    refuse({node.host(), static_cast<uint16_t>(node.port())}, false);
    for (const uint32_t port : node.other_ports())
      refuse({node.host(), static_cast<uint16_t>(port)}, false);
  }
  host_.egress->refuse_all(std::move(refused));
}

void member::show_figures() {
  metrics& shown = host_.metrics;
  const auto show = [&](const char* name, const char* help,
                        std::map<std::string, std::string> labels,
                        const std::atomic<uint64_t>& figure) {
    shown.show({name, help, std::move(labels), [&figure] { return figure.load(); }});
  };
  for (const std::string_view state : {"up", "draining", "lost"}) {
    shown.show(
        {"space_cluster_nodes",
         "The cluster's nodes, as this one last read them.",
         {{"state", std::string(state)}},
         [this, state] { return std::ranges::count(lease.latest()->nodes, state, state_of); }});
  }
  shown.show({"space_cluster_is_leader", "Whether this node places the sessions.", {}, [this] {
                const auto now = lease.latest();
                return lease.holds() && now->leader() == now->owner_of(lease.epoch());
              }});
  shown.show({"space_cluster_has_lease", "Without one, its sandboxes are frozen.", {}, [this] {
                return lease.holds();
              }});
  const char* moves = "Sessions that this node has taken over.";
  const char* traffic = "Of snapshots and templates.";
  show("space_cluster_peers", "The other nodes that this one reaches.", {}, totals.peers);
  show("space_cluster_placements_total", "Placements that this node has made.", {},
       totals.placements);
  show("space_cluster_moves_total", moves, {{"cause", "drain"}}, totals.drained);
  show("space_cluster_moves_total", moves, {{"cause", "loss"}}, totals.lost);
  show("space_bucket_bytes_total", traffic, {{"direction", "up"}}, objects.totals.sent_bytes);
  show("space_bucket_bytes_total", traffic, {{"direction", "down"}}, objects.totals.received_bytes);
  show("space_bucket_failures_total", "Requests to the bucket that failed.", {},
       objects.totals.failures);
}

void member::diagnose(pb::Diagnosis& into) {
  const auto add = [&](const char* name, const result<std::string>& found, const char* fix) {
    pb::Check& check = *into.add_checks();
    check.set_name(name);
    check.set_outcome(found ? pb::Check::PASSED : pb::Check::FAILED);
    check.set_detail(found ? *found : found.error().message);
    if (!found) check.set_fix(fix);
  };
  add("cluster", rows.nodes().and_then([&](const auto& all) -> result<std::string> {
    const uint64_t others = all.size() - std::ranges::count(all, "lost", state_of) - 1;
    if (!lease.holds()) return fail(code::INTERRUPTED, "this node has no lease");
    if (totals.peers < others)
      return fail(code::INTERRUPTED, "it reaches ", totals.peers.load(), " of the ", others,
                  " other nodes");
    return concat("this is ", lease.name(), ", and it reaches all ", others, " other nodes");
  }),
      "see `space-admin nodes`, and spaced's log");
  const std::string probe = "probes/" + lease.name();
  add("bucket",
      objects.put(probe, "probe")
          .and_then([&] { return objects.get(probe); })
          .and_then([&](const auto&) { return objects.remove(probe); })
          .map([] { return std::string("wrote, read and removed an object"); }),
      "check cluster.bucket, its region and its keys");
}

bool plan_arrival(pb::SessionRecord& record, const pb::SnapshotRecord& uploaded,
                  const std::string& node) {
  pb::Session& session = *record.mutable_session();
  const pb::Snapshot& last = uploaded.info();
  const bool is_lost = !record.is_uploaded() && !record.needs_files();
  if (is_lost) {
    const std::chrono::milliseconds age(
        std::max<int64_t>(unix_ms_now() - last.created_unix_ms(), 0));
    record.set_loss(concat("its node ", session.node(), " was lost, so the session went back to ",
                           last.id().empty()
                               ? "its start, since no snapshot of it had been uploaded"
                               : concat(last.id(), ", taken at ", in_utc(last.created_unix_ms()),
                                        " (", format_duration(age), " before)")));
    record.set_forgot_commands_unix_ms(unix_ms_now());
    record.clear_loss_token();
    record.clear_wakes_on_arrival();
    record.clear_pauses_on_arrival();
    session.set_note(record.loss());
    const bool has_own_processes = last.has_processes() && last.session() == session.id();
    record.set_saved_processes(has_own_processes ? last.id() : "");
  }
  session.set_node(node);
  session.set_state(pb::SUSPENDED);
  record.set_sandbox(new_sandbox_id(session.backend()));
  // Saved processes run only on their own snapshot's files.
  record.set_origin(record.saved_processes().empty() ? last.id() : record.saved_processes());
  record.set_needs_files(true);
  return is_lost;
}

}  // namespace space::cluster
