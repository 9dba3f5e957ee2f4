#include "runtime/secrets/token_keeper.hpp"

#include <algorithm>

#include "runtime/node/log.hpp"

namespace space::secrets {
namespace {

using refusal = oauth_client::refusal;
using keep = secret_table::keep;

constexpr size_t thread_count = 8;
constexpr int64_t max_margin_ms = 5 * 60'000;
constexpr int64_t unstated_lifetime_ms = 60 * 60'000;
constexpr int64_t first_retry_ms = 1000;
constexpr uint32_t max_doublings = 6;

bool has_passed(int64_t unix_ms) { return unix_ms != 0 && unix_ms <= unix_ms_now(); }

bool is_due(const pb::Grant& grant) {
  return !grant.refresh_token().empty() && has_passed(grant.stale_unix_ms()) &&
         grant.retry_unix_ms() <= unix_ms_now();
}

void note_failure(pb::Grant& grant, const error& cause) {
  grant.set_retry_unix_ms(unix_ms_now() +
                          (first_retry_ms << std::min(grant.failures(), max_doublings)));
  grant.set_failures(grant.failures() + 1);
  grant.set_last_failure(cause.message);
}

void end_grant(pb::Grant& grant, const error& cause) {
  pb::Grant ended;
  ended.set_id(grant.id());
  ended.set_ended_because(cause.message);
  grant = ended;
}

}  // namespace

void take_tokens(pb::SecretRecord& record, const pb::Tokens& tokens) {
  replace_value(record, tokens.access_token());
  if (!tokens.scopes().empty()) *record.mutable_info()->mutable_scopes() = tokens.scopes();
  pb::Grant next;
  next.set_id(record.grant().id());
  // Google, for one, sends a refresh token only at the login.
  next.set_refresh_token(tokens.refresh_token().empty() ? record.grant().refresh_token()
                                                        : tokens.refresh_token());
  if (tokens.lifetime_ms() != 0)
    next.set_expires_unix_ms(tokens.issued_unix_ms() + tokens.lifetime_ms());
  const int64_t lifetime_ms =
      tokens.lifetime_ms() == 0 ? unstated_lifetime_ms : tokens.lifetime_ms();
  next.set_stale_unix_ms(next.refresh_token().empty()
                             ? next.expires_unix_ms()
                             : tokens.issued_unix_ms() + lifetime_ms -
                                   std::min(lifetime_ms / 4, max_margin_ms));
  *record.mutable_grant() = next;
}

result<> usability_of(const pb::SecretRecord& record) {
  const pb::Grant& grant = record.grant();
  const bool has_expired = has_passed(grant.expires_unix_ms());
  if (!grant.ended_because().empty() || (has_expired && grant.refresh_token().empty())) {
    return fail(code::DENIED, "the login is over (",
                has_expired ? "its token has expired" : grant.ended_because(),
                "); log in again with: space login ", record.info().provider());
  }
  if (has_expired && grant.failures() != 0)
    return fail(code::PROTOCOL, "its token cannot be refreshed for now: ", grant.last_failure());
  return {};
}

void token_keeper::start(metrics& shown) {
  for (const auto& [outcome, count] :
       {std::pair("refreshed", &refreshed_), {"failed", &failed_}, {"ended", &ended_}}) {
    shown.show({"space_token_refreshes_total",
                "Attempts to refresh the token of a login.",
                {{"outcome", outcome}},
                [kept = count] { return kept->load(); }});
  }
  threads_.emplace(clients_.empty() ? 1 : thread_count);
  is_running_ = true;
}

void token_keeper::finish() {
  std::unique_lock lock(mutex_);
  const bool was_running = is_running_.exchange(false);
  lock.unlock();
  if (was_running) threads_->finish();
}

void token_keeper::refresh(const std::string& tenant, const std::string& name, waiter done) {
  std::unique_lock lock(mutex_);
  const auto found = table_.find(tenant, name);
  const pb::SecretRecord& record = found ? (*found)->record : pb::SecretRecord::default_instance();
  const std::string& id = record.grant().id();
  if (const auto under_way = waiting_.find(id); under_way != waiting_.end())
    return under_way->second.push_back(std::move(done));
  if (!is_due(record.grant()) || !is_running_) {
    lock.unlock();
    if (!found) return done(failure(found.error()));
    if (is_due(record.grant()) && !is_running_)
      return done(fail(code::INTERRUPTED, "the node is stopping"));
    return done(usability_of(record));
  }
  waiting_[id].push_back(std::move(done));
  threads_->submit([this, tenant, name, id] {
    const result<> outcome =
        table_.exclusively("grant " + id, [&] { return renew(tenant, name, id); });
    std::unique_lock relock(mutex_);
    const auto waiters = waiting_.extract(id);
    relock.unlock();
    for (const waiter& each : waiters.mapped()) each(outcome);
  });
}

oauth_client::issue token_keeper::next_tokens(const pb::SecretRecord& record) const {
  const pb::Grant& grant = record.grant();
  const auto client = clients_.find(record.info().provider());
  if (grant.has_unsaved()) return grant.unsaved();
  if (client != clients_.end()) return client->second.refresh(grant.refresh_token());
  return tl::unexpected(refusal{refusal::kind::other,
                                {code::NOT_FOUND, concat("the node's config has no [oauth.",
                                                         record.info().provider(), ']')}});
}

result<> token_keeper::renew(const std::string& tenant, const std::string& name,
                             const std::string& grant_id) {
  if (!is_running_) return fail(code::INTERRUPTED, "the node is stopping");
  pb::SecretRecord record = SPACE_TRY(table_.find(tenant, name))->record;
  // Another node may have been first.
  if (record.grant().id() != grant_id || !is_due(record.grant())) return usability_of(record);
  const auto issued = next_tokens(record);

  // A removal or replacement in the meantime wins.
  const auto update = [&](keep how, const std::function<void(pb::SecretRecord&)>& edit) {
    return table_.change(tenant, name, how, [&](pb::SecretRecord& now) -> result<> {
      if (now.grant().id() != grant_id) return fail(code::NOT_FOUND, "it was removed or replaced");
      edit(now);
      return {};
    });
  };
  error cause;
  if (issued) {
    const auto saved = update(keep::durably, [&](auto& now) { take_tokens(now, *issued); });
    if (saved) {
      ++refreshed_;
      return {};
    }
    cause = within(saved.error(), "store the new token").value();
  } else {
    cause = issued.error().cause;
  }
  const bool is_over = !issued && issued.error().is == refusal::kind::grant_is_over;
  const bool has_rotated = !issued && !issued.error().refresh_token.empty();
  const auto note = [&](pb::SecretRecord& now) {
    (is_over ? end_grant : note_failure)(*now.mutable_grant(), cause);
    // The provider may have spent the old refresh token, so the new one waits here for the store.
    if (issued) *now.mutable_grant()->mutable_unsaved() = *issued;
    if (has_rotated) now.mutable_grant()->set_refresh_token(issued.error().refresh_token);
  };
  if (((is_over || has_rotated) && update(keep::durably, note)) || update(keep::in_memory, note)) {
    ++(is_over ? ended_ : failed_);
    log::warning("a token was not refreshed",
                 {{"tenant", tenant}, {"secret", name}, {"cause", cause.message}});
  }
  const auto now = table_.find(tenant, name);
  if (now) return usability_of((*now)->record);
  if (issued) {
    *record.mutable_grant()->mutable_unsaved() = *issued;
    revoke(tenant, record);
  }
  return failure(now.error());
}

void token_keeper::revoke_soon(const std::string& tenant, const pb::SecretRecord& removed) {
  const std::lock_guard lock(mutex_);
  if (!is_running_ || !removed.has_grant()) return;
  threads_->submit([this, tenant, removed] {
    if (is_running_) revoke(tenant, removed);
  });
}

void token_keeper::revoke(const std::string& tenant, const pb::SecretRecord& removed) const {
  const auto client = clients_.find(removed.info().provider());
  if (client == clients_.end() || !removed.grant().ended_because().empty()) return;
  const auto is_sibling = [&](const auto& other) {
    return other->record.info().provider() == client->first;
  };
  if (client->second.settings.revokes_all_logins &&
      std::ranges::any_of(table_.of(tenant), is_sibling))
    return;
  pb::SecretRecord latest = removed;
  if (removed.grant().has_unsaved()) take_tokens(latest, removed.grant().unsaved());
  const result<> revoked = client->second.revoke(latest.value(), latest.grant().refresh_token());
  if (revoked) return;
  log::warning("a removed login was not revoked",
               {{"secret", removed.info().name()}, {"cause", revoked.error().message}});
}

}  // namespace space::secrets
