#include "runtime/node/session_directory.hpp"

#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

std::pair<std::string, std::string> name_key(const pb::SessionRecord& record) {
  return {record.tenant(), canonical_name(record.session().name())};
}

auto place_in_list(const pb::SessionRecord& record) {
  return std::tuple(record.tenant(), record.session().created_unix_ms(), record.session().id());
}

}  // namespace

void session_directory::enlist(const pb::SessionRecord& record) {
  if (record.session().lifetime() != pb::UNTIL_KEPT)
    (listed_[place_in_list(record)] = record.session()).clear_defaults();
}

void session_directory::count(const pb::SessionRecord& record, int change) {
  const pb::Session& session = record.session();
  by_state_.at(session.state()) += change;
  by_tenant_[record.tenant()] += change;
  if (by_tenant_[record.tenant()] == 0) by_tenant_.erase(record.tenant());
  for (const std::string& key : {session.template_digest(), session.start_snapshot(),
                                 record.origin(), record.saved_processes()}) {
    needed_[key] += change;
    if (needed_[key] == 0) needed_.erase(key);
  }
}

size_t session_directory::count(const std::string& tenant) const {
  const auto found = by_tenant_.find(tenant);
  return found == by_tenant_.end() ? 0 : found->second;
}

std::map<std::string, std::vector<std::string>> session_directory::sandboxes_by_tenant() const {
  std::map<std::string, std::vector<std::string>> found;
  for (const auto& [id, each] : entries_) {
    if (!each.starting && each.record.session().state() != pb::SUSPENDED)
      found[each.record.tenant()].push_back(each.record.sandbox());
  }
  return found;
}

result<> session_directory::add(const pb::SessionRecord& record, bool starting) {
  const pb::Session& session = record.session();
  if (!session.name().empty() && !ids_by_name_.emplace(name_key(record), session.id()).second) {
    return fail(code::EXISTS, "a session named ", in_quotes(session.name()), " already exists");
  }
  entries_[session.id()] = {record, starting};
  count(record, +1);
  if (!starting) enlist(record);
  return {};
}

void session_directory::update(const pb::SessionRecord& record) {
  const auto found = entries_.find(record.session().id());
  if (found == entries_.end()) return;
  count(found->second.record, -1);
  count(record, +1);
  listed_.erase(place_in_list(found->second.record));
  enlist(record);
  found->second = {record, false};
}

pb::SessionRecord session_directory::remove(const std::string& id) {
  pb::SessionRecord record = std::move(entries_.extract(id).mapped().record);
  ids_by_name_.erase(name_key(record));
  listed_.erase(place_in_list(record));
  count(record, -1);
  return record;
}

result<std::string> session_directory::find(const std::string& tenant,
                                            std::string_view id_or_name) const {
  const std::string wanted = canonical_name(id_or_name);
  const auto named = ids_by_name_.find({tenant, wanted});
  const auto found = entries_.find(named == ids_by_name_.end() ? wanted : named->second);
  if (found == entries_.end() || found->second.starting ||
      found->second.record.tenant() != tenant) {
    return fail(code::NOT_FOUND, "session ", in_quotes(trim(id_or_name)), " not found");
  }
  return found->first;
}

pb::SessionList session_directory::list(const std::string& tenant,
                                        const pb::ListSessions& filter) const {
  pb::SessionList listed;
  for (auto each = listed_.lower_bound({tenant, INT64_MIN, ""});
       each != listed_.end() && std::get<0>(each->first) == tenant; ++each) {
    if (has_labels(each->second, filter)) *listed.add_sessions() = each->second;
  }
  return listed;
}

}  // namespace space
