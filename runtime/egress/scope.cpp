#include "runtime/egress/scope.hpp"

#include "runtime/egress/network_settings.hpp"
#include "runtime/egress/shard.hpp"
#include "runtime/node/private_state.hpp"

namespace space::egress {

scope::scope(engine& on, const pb::SessionRecord& record)
    : node(on),
      tenant(record.tenant()),
      session_id(record.session().id()),
      epoch_(record.epoch()),
      session_(record.session()) {
  session_.clear_defaults();
}

scope::~scope() {
  node.forget(*this);
  for (std::shared_ptr<shard>& each : shards_) {
    if (!each) continue;
    event_loop& loop = each->loop;
    loop.post([last_use = std::move(each)] {});
  }
}

void scope::change(const pb::Network& network) {
  const std::lock_guard lock(mutex_);
  *session_.mutable_network() = network;
  if (permissions_) reconsider();
}

/// Most sessions of the tenant do not have the one that changed.
void scope::on_secrets_changed() {
  const std::lock_guard lock(mutex_);
  const auto current = [this](const std::string& name) {
    return node.kept.vault->find(tenant, name).value_or(nullptr);
  };
  if (permissions_ &&
      !std::ranges::equal(session_.network().secrets(), permissions_->secrets, {}, current))
    reconsider();
}

void scope::reconsider() {
  refresh_permissions();
  for (const std::shared_ptr<shard>& each : shards_) {
    if (each) each->loop.post([each] { each->reconsider(); });
  }
}

void scope::refresh_permissions() {
  constexpr size_t max_former_secrets = 64;
  const auto before = permissions_ ? permissions_ : std::make_shared<const permissions>();
  permissions now = permissions_of(tenant, session_, node.settings, *node.kept.vault);
  auto& former = now.former_secrets = before->former_secrets;
  for (const shared_secret& had : before->secrets) {
    if (had && std::ranges::count(now.secrets, had) == 0 && std::ranges::count(former, had) == 0)
      former.insert(former.begin(), had);
  }
  former.resize(std::min(former.size(), max_former_secrets));
  permissions_ = std::make_shared<permissions>(std::move(now));
  passages_.clear();
  ++version_;
}

std::shared_ptr<const passage> scope::passage_to(const destination& target) {
  constexpr size_t max_passages = 128;
  const std::lock_guard lock(mutex_);
  if (!permissions_) refresh_permissions();
  if (passages_.size() >= max_passages && !passages_.contains(target)) passages_.clear();
  auto& known = passages_[target];
  if (!known) known = std::make_shared<passage>(permissions_, target);
  return known;
}

std::shared_ptr<shard> scope::next_shard() {
  const size_t index = node.next_loop_index();
  const std::lock_guard lock(mutex_);
  shards_.resize(node.loop_count());
  std::shared_ptr<shard>& own = shards_[index];
  if (own) return own;
  own = std::make_shared<shard>(node.loop_at(index), node, resolver::asker{tenant, session_id});
  if (node.holds_lease) own->holds_lease = std::bind_front(node.holds_lease, epoch_);
  return own;
}

pb::Traffic traffic_to(const passage& way, pb::Traffic::Verdict verdict, const char* scheme) {
  pb::Traffic traffic;
  traffic.set_verdict(verdict);
  traffic.set_scheme(scheme);
  traffic.set_host(way.target.host);
  traffic.set_port(way.target.port);
  traffic.set_purpose(way.purpose());
  return traffic;
}

bool scope::record(pb::Traffic traffic) {
  if (traffic.verdict() == pb::Traffic::ALLOWED) ++node.totals.allowed;
  if (traffic.verdict() == pb::Traffic::DENIED) ++node.totals.denied;
  if (traffic.verdict() == pb::Traffic::FAILED) ++node.totals.failed;
  node.totals.secret_uses += traffic.secrets_size();
  pb::AuditRecord entry;
  *entry.mutable_traffic() = std::move(traffic);
  return node.kept.audit->add(tenant, session_id, std::move(entry));
}

void scope::record_command(pb::AuditCommand command) {
  pb::AuditRecord entry;
  *entry.mutable_command() = std::move(command);
  node.kept.audit->add(tenant, session_id, std::move(entry));
}

void scope::deny(pb::Traffic traffic, const refusal& why) {
  explain({traffic.host(), static_cast<uint16_t>(traffic.port())}, why);
  traffic.set_reason(why.reason);
  traffic.set_rule(why.rule);
  record(std::move(traffic));
}

uint64_t scope::begin_command() {
  const std::lock_guard lock(mutex_);
  commands_[++last_command_] = {};
  return last_command_;
}

denial_list scope::end_command(uint64_t command) {
  const std::lock_guard lock(mutex_);
  auto ended = commands_.extract(command);
  return ended ? std::move(ended.mapped()) : denial_list();
}

void scope::explain(const destination& target, const refusal& why, bool is_guess) {
  pb::Denial denial;
  denial.set_destination(target.text());
  denial.set_reason(why.reason);
  denial.set_rule(why.rule);
  denial.set_count(is_guess ? 0 : 1);
  const std::lock_guard lock(mutex_);
  for (auto& [command, list] : commands_) list.add(denial);
}

void scope::withdraw_guess(const destination& target) {
  const std::lock_guard lock(mutex_);
  for (auto& [command, list] : commands_) list.withdraw_guess(target.text());
}

}  // namespace space::egress
