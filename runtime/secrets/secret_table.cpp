#include "runtime/secrets/secret_table.hpp"

#include <algorithm>
#include <set>

#include "messages/frame.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::secrets {
namespace {

constexpr std::string_view record_kind = "secret";
constexpr uint32_t format_version = 1;
constexpr int max_former_values = 2;

std::string key_of(const std::string& tenant, std::string_view name) {
  return concat(record_kind, ' ', lower_case(trim(name)), ' ', tenant);
}

/// After a failed refresh, a token that is still valid serves until the next attempt.
int64_t stale_time_of(const pb::Grant& grant) {
  if (!grant.ended_because().empty()) return 1;
  const int64_t next = std::max(grant.stale_unix_ms(), grant.retry_unix_ms());
  return grant.expires_unix_ms() == 0 ? next : std::min(next, grant.expires_unix_ms());
}

result<secret_table::shared_entry> entry_for(const pb::SecretRecord& record, std::string row) {
  secret usable{.name = record.info().name(),
                .placeholder = record.info().placeholder(),
                .value = record.value(),
                .former_values = {record.former_values().begin(), record.former_values().end()},
                .stale_unix_ms = stale_time_of(record.grant())};
  std::vector<std::string> values = usable.former_values;
  values.push_back(usable.value);
  usable.spellings = egress::needles(values);
  for (const std::string& host : record.info().hosts())
    usable.hosts.push_back(SPACE_TRY(egress::parse_secret_host(host)));
  return std::make_shared<secret_table::entry>(
      secret_table::entry{record, std::move(usable), std::move(row)});
}

}  // namespace

result<> secret_table::load() {
  std::unique_lock turn(of_changes_);
  std::set<place> gone;
  std::set<std::string> changed;
  for (const auto& [where, unused] : entries_) gone.insert(where);
  for (const std::string& row : SPACE_TRY(state_.records(record_kind))) {
    const auto stored = parse<pb::SealedSecret>(row).value_or(pb::SealedSecret());
    if (stored.version() > format_version)
      return fail(code::UNSUPPORTED, "the store has secrets from a newer version of SPACE");
    const place where{stored.tenant(), lower_case(stored.name())};
    if (gone.erase(where) > 0 && entries_.at(where)->row == row) continue;
    const auto opened =
        key_.unseal(stored.sealed(), key_of(stored.tenant(), stored.name()))
            .and_then([](const std::string& plain) { return parse<pb::SecretRecord>(plain); })
            .and_then([&](const pb::SecretRecord& record) { return entry_for(record, row); });
    publish(where, opened.value_or(nullptr));
    changed.insert(stored.tenant());
    if (opened) continue;
    log::error("a secret cannot be read; set it again", {{"tenant", stored.tenant()},
                                                         {"secret", stored.name()},
                                                         {"cause", opened.error().message}});
  }
  for (const place& where : gone) {
    publish(where, nullptr);
    changed.insert(where.first);
  }
  turn.unlock();
  for (const std::string& tenant : changed) on_change_(tenant);
  return {};
}

result<> secret_table::exclusively(std::string_view name, const database::steps& work) {
  if (!state_.sql().is_shared()) return work();
  return state_.sql().exclusively(name, [&] { return load().and_then(work); });
}

result<secret_table::shared_entry> secret_table::find(const std::string& tenant,
                                                      std::string_view name) const {
  const std::lock_guard lock(of_entries_);
  const auto found = entries_.find({tenant, lower_case(trim(name))});
  if (found != entries_.end()) return found->second;
  return fail(code::NOT_FOUND, "secret ", in_quotes(trim(name)), " not found");
}

std::vector<secret_table::shared_entry> secret_table::of(const std::string& tenant) const {
  const std::lock_guard lock(of_entries_);
  std::vector<shared_entry> found;
  for (auto each = entries_.lower_bound({tenant, ""});
       each != entries_.end() && each->first.first == tenant; ++each)
    found.push_back(each->second);
  return found;
}

size_t secret_table::size() const {
  const std::lock_guard lock(of_entries_);
  return entries_.size();
}

result<secret_table::shared_entry> secret_table::change(
    const std::string& tenant, std::string_view name, keep how,
    const std::function<result<>(pb::SecretRecord&)>& edit) {
  if (how == keep::in_memory) return change_here(tenant, name, how, edit);
  result<shared_entry> after;
  SPACE_TRY(exclusively("secrets of " + tenant, [&] {
    return (after = change_here(tenant, name, how, edit)).map([](const auto&) {});
  }));
  return after;
}

result<secret_table::shared_entry> secret_table::change_here(
    const std::string& tenant, std::string_view name, keep how,
    const std::function<result<>(pb::SecretRecord&)>& edit) {
  std::unique_lock turn(of_changes_);
  const auto before = find(tenant, name);
  pb::SecretRecord record = before ? (*before)->record : pb::SecretRecord();
  SPACE_TRY(edit(record));
  const std::string key = key_of(tenant, name);
  std::string row = before ? (*before)->row : "";
  if (how == keep::durably) {
    pb::SealedSecret stored;
    stored.set_version(format_version);
    stored.set_tenant(tenant);
    stored.set_name(record.info().name());
    stored.set_sealed(key_.seal(record.SerializeAsString(), key));
    row = stored.SerializeAsString();
  }
  shared_entry after = SPACE_TRY(entry_for(record, row));
  if (how == keep::durably) SPACE_TRY(state_.put_record(record_kind, key, row));
  publish({tenant, lower_case(trim(name))}, after);
  turn.unlock();
  on_change_(tenant);
  return after;
}

result<secret_table::shared_entry> secret_table::remove(const std::string& tenant,
                                                        std::string_view name) {
  shared_entry removed;
  SPACE_TRY(exclusively("secrets of " + tenant, [&]() -> result<> {
    const std::lock_guard turn(of_changes_);
    removed = SPACE_TRY(find(tenant, name));
    SPACE_TRY(state_.remove_record(record_kind, key_of(tenant, name)));
    publish({tenant, lower_case(trim(name))}, nullptr);
    return {};
  }));
  on_change_(tenant);
  return removed;
}

void secret_table::publish(const place& where, shared_entry now) {
  const std::lock_guard lock(of_entries_);
  if (now) {
    entries_[where] = std::move(now);
  } else {
    entries_.erase(where);
  }
}

void replace_value(pb::SecretRecord& record, const std::string& value) {
  std::vector<std::string> earlier{record.value()};
  earlier.insert(earlier.end(), record.former_values().begin(), record.former_values().end());
  record.clear_former_values();
  for (const std::string& each : earlier) {
    if (!each.empty() && each != value && record.former_values_size() < max_former_values)
      record.add_former_values(each);
  }
  record.set_value(value);
  record.mutable_info()->set_updated_unix_ms(unix_ms_now());
}

}  // namespace space::secrets
