#include "runtime/egress/engine.hpp"

#include <sys/resource.h>

#include "runtime/egress/scope.hpp"
#include "runtime/node/private_state.hpp"

namespace space::egress {
namespace {

/// Each takes two descriptors, and a fifth of all is left for sessions and clients.
size_t connections_that_fit() {
  constexpr size_t most = 100'000;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(files.rlim_cur / 5 * 2, most);
}

}  // namespace

engine::engine(const config& with, private_state& opened, metrics& shown, size_t threads)
    : settings(with),
      kept(opened),
      inward(opened.authority),
      outward(opened.public_roots),
      capacity_(connections_that_fit()) {
  if (!settings.proxy.empty()) {
    proxy = parse_proxy(settings.proxy).value();
    for (const std::string& text : settings.no_proxy)
      proxy->exceptions.push_back(parse_exception(text).value());
  }
  while (loops_.size() < threads) loops_.push_back(std::make_unique<worker>());
  kept.vault->on_change = [this](const std::string& tenant) { on_secrets_changed(tenant); };
  show_figures(shown);
}

engine::~engine() { finish(); }

void engine::finish() {
  names.finish();
  for (const auto& each : loops_) {
    if (!each->thread.joinable()) continue;
    each->loop.post([&loop = each->loop] { loop.stop(); });
    each->thread.join();
  }
}

void engine::show_figures(metrics& shown) {
  const auto show = [&](const char* name, const char* help,
                        std::map<std::string, std::string> labels,
                        const std::atomic<uint64_t>& figure) {
    shown.show({name, help, std::move(labels), [&figure] { return figure.load(); }});
  };
  const char* verdicts = "Sandboxes' HTTP requests and opaque connections.";
  const char* bytes = "Bytes between sandboxes and upstreams, of connections that have ended.";
  show("space_egress_connections", "Sandboxes' open connections.", {}, open_);
  show("space_egress_total", verdicts, {{"verdict", "allowed"}}, totals.allowed);
  show("space_egress_total", verdicts, {{"verdict", "denied"}}, totals.denied);
  show("space_egress_total", verdicts, {{"verdict", "failed"}}, totals.failed);
  show("space_egress_bytes_total", bytes, {{"direction", "sent"}}, totals.sent_bytes);
  show("space_egress_bytes_total", bytes, {{"direction", "received"}}, totals.received_bytes);
  show("space_secret_uses_total", "Secrets put into requests.", {}, totals.secret_uses);
}

void engine::refuse_port(uint16_t port) {
  const std::lock_guard lock(mutex_);
  refused_ports_.insert(port);
}

bool engine::is_refused_port(uint16_t port) const {
  const std::lock_guard lock(mutex_);
  return refused_ports_.contains(port);
}

void engine::refuse_all(std::set<destination> places) {
  const std::lock_guard lock(mutex_);
  refused_places_ = std::move(places);
}

bool engine::is_refused(const destination& place) const {
  const std::lock_guard lock(mutex_);
  return refused_places_.contains(place);
}

// As the node fills, it serves only sandboxes that have few, and at last only tenants that do.
result<> engine::reserve(const std::shared_ptr<scope>& owner) {
  constexpr size_t few = 64;
  const std::lock_guard lock(mutex_);
  tenant_use& tenant = tenants_[owner->tenant];
  user& own = tenant.scopes.try_emplace(owner.get(), user{owner}).first->second;
  if (own.connections >= settings.connections) {
    return fail(code::LIMIT, "the sandbox already has ", own.connections,
                " connections (egress.connections in the node's config)");
  }
  if (open_ >= capacity_ || (open_ >= capacity_ / 4 * 3 && own.connections >= few) ||
      (open_ >= capacity_ / 8 * 7 && tenant.connections >= few)) {
    return fail(code::LIMIT, "the node is short of connections, and the sandbox already has ",
                own.connections);
  }
  ++own.connections;
  ++tenant.connections;
  ++open_;
  return {};
}

void engine::release(const scope& owner) {
  const std::lock_guard lock(mutex_);
  tenant_use& tenant = tenants_.at(owner.tenant);
  --tenant.scopes.at(&owner).connections;
  --tenant.connections;
  --open_;
}

void engine::forget(const scope& ending) {
  const std::lock_guard lock(mutex_);
  if (const auto found = tenants_.find(ending.tenant); found != tenants_.end())
    found->second.scopes.erase(&ending);
}

void engine::on_secrets_changed(const std::string& tenant) {
  std::vector<std::shared_ptr<scope>> affected;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, each] : tenants_[tenant].scopes) affected.push_back(each.self.lock());
  }
  for (const auto& each : affected) {
    if (each) each->on_secrets_changed();
  }
}

}  // namespace space::egress
