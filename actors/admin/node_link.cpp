#include "actors/admin/node_link.hpp"

#include <caf/send.hpp>

#include "actors/admin/console.hpp"
#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "runtime/client/client.hpp"
#include "runtime/cluster/identity.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {
namespace {

constexpr std::chrono::seconds longest_silence{5};
constexpr std::chrono::hours drain_patience{1};

struct way_in {
  tls_identity identity;
  std::vector<node_address> addresses;
};

result<way_in> local_way_in() {
  const pb::AdminAccess access = SPACE_TRY(SPACE_TRY(client::connect()).admin_access());
  const node_address address{.host = access.host(), .port = static_cast<uint16_t>(access.port())};
  return way_in{{access.ca_certificate(), access.certificate(), access.key()}, {address}};
}

result<way_in> way_in_for(const options& given) {
  if (given.identity.empty() && given.addresses.empty()) return local_way_in();
  if (given.identity.empty()) {
    return fail(code::INVALID,
                "--connect needs --identity, a folder from 'space-admin cluster issue'");
  }
  way_in way;
  for (const std::string_view each : split(given.addresses, ", ")) {
    const auto address = parse_address(concat("tls://", each));
    if (!address) return fail(code::INVALID, "--connect: ", in_quotes(each), " is not HOST:PORT");
    way.addresses.push_back(*address);
  }
  if (way.addresses.empty()) return fail(code::INVALID, "--identity needs --connect HOST:PORT");
  way.identity = SPACE_TRY(cluster::load_identity(given.identity)).tls;
  return way;
}

result<daemon_actor> first_to_answer(caf::actor_system& system,
                                     const std::vector<node_address>& addresses) {
  std::string problems;
  for (const node_address& address : addresses) {
    auto daemon = reach_daemon(system, address.host, address.port);
    if (daemon) return daemon;
    problems += concat(problems.empty() ? "" : "; ", daemon.error().message);
  }
  return fail(code::INTERRUPTED, problems);
}

}  // namespace

struct node_link::parts {
  explicit parts(cluster_config& config) : system(config), self(system) {}

  /// Asked for each time, since it may have been restarted.
  result<scheduler_actor> scheduler() const {
    return ask_within<scheduler_actor>(usual_patience, self, daemon, pb::GetScheduler());
  }

  template <class Reply, class... Parts>
  result<Reply> ask(std::chrono::seconds patience, Parts... request) const {
    const scheduler_actor receiver = SPACE_TRY(scheduler());
    return ask_within<Reply>(patience, self, receiver, std::move(request)...);
  }

  caf::actor_system system;
  caf::scoped_actor self;
  daemon_actor daemon;
};

result<node_link> node_link::open(const options& given) {
  const way_in way = SPACE_TRY(way_in_for(given));
  auto& config = *new cluster_config;
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", 1);
  // A single node sends no heartbeats.
  if (!given.identity.empty()) config.hang_up_after(longest_silence);
  SPACE_TRY(config.present(way.identity));
  auto* joined = new parts(config);
  joined->daemon = SPACE_TRY(first_to_answer(joined->system, way.addresses));
  joined->daemon->attach_functor(
      [] { exit_with(fail(code::INTERRUPTED, "lost the connection to spaced")); });
  return node_link(joined);
}

result<pb::Trees> node_link::trees(std::chrono::seconds patience) const {
  return parts_->ask<pb::Trees>(patience, pb::GetTrees());
}

result<> node_link::send(const pb::StopActor& request) const {
  const scheduler_actor receiver = SPACE_TRY(parts_->scheduler());
  caf::anon_send(receiver, request);
  return {};
}

result<pb::NodeList> node_link::nodes() const {
  return parts_->ask<pb::NodeList>(usual_patience, pb::ListNodes());
}

result<pb::PoolList> node_link::ask(const pb::GetPools& request) const {
  return parts_->ask<pb::PoolList>(usual_patience, request);
}

result<pb::DrainProgress> node_link::ask(const pb::Drain& request) const {
  return parts_->ask<pb::DrainProgress>(drain_patience, request);
}

result<pb::Done> node_link::ask(const pb::Undrain& request) const {
  return parts_->ask<pb::Done>(usual_patience, request);
}

result<pb::Done> node_link::ask(const pb::ForgetNode& request) const {
  return parts_->ask<pb::Done>(usual_patience, request);
}

result<pb::TenantList> node_link::tenants() const {
  return parts_->ask<pb::TenantList>(usual_patience, pb::ListTenants());
}

result<pb::ApiKeyList> node_link::keys() const {
  return parts_->ask<pb::ApiKeyList>(usual_patience, operator_tenant, pb::ListKeys());
}

result<pb::ApiKey> node_link::ask(const pb::CreateKey& request) const {
  return parts_->ask<pb::ApiKey>(usual_patience, operator_tenant, request);
}

result<pb::Done> node_link::ask(const pb::RemoveKey& request) const {
  return parts_->ask<pb::Done>(usual_patience, operator_tenant, request);
}

result<> node_link::follow(const std::function<bool(const pb::Event&)>& take) const {
  const caf::scoped_actor& self = parts_->self;
  const std::string all_tenants;
  const stream_end ours{caf::actor_cast<stream_peer>(self->address()), 1};
  const auto feed =
      SPACE_TRY(parts_->ask<stream_end>(usual_patience, all_tenants, pb::Subscribe(), ours));
  self->monitor(feed.peer);
  for (;;) {
    result<frame> next;
    self->receive([&](const frame& arrived) { next = arrived; },
                  [&](const caf::down_msg& down) { next = failure(from_caf(down.reason)); });
    const frame arrived = SPACE_TRY(std::move(next));
    if (arrived.kind == frame_kind::close) {
      const auto reply = SPACE_TRY(parse<pb::Reply>(arrived));
      if (reply.has_error()) return failure(to_error(reply.error()));
      return fail(code::INTERRUPTED, "spaced ended the stream");
    }
    if (arrived.kind != frame_kind::event) continue;
    if (!take(SPACE_TRY(parse<pb::Event>(arrived)))) return {};
    caf::anon_send(feed.peer, credit_frame(feed.stream, arrived.cost()));
  }
}

}  // namespace space::admin
