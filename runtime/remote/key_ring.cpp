#include "runtime/remote/key_ring.hpp"

#include <algorithm>
#include <set>

#include "messages/keys.pb.h"
#include "runtime/egress/rule.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"
#include "runtime/templates/sha256.hpp"

namespace space::remote {
namespace {

constexpr std::string_view record_kind = "api key";
constexpr uint32_t record_version = 1;
constexpr std::string_view key_prefix = "space_key_";
constexpr size_t key_digits = 64;
constexpr size_t id_digits = 12;
constexpr size_t max_keys = 10'000;

/// A key is all chance, so a slow hash would add nothing.
result<std::string> digest_of(std::string_view key) {
  sha256 hash;
  hash.add(key);
  return hash.finish();
}

result<> check_operator(const std::string& asker) {
  if (asker == operator_tenant) return {};
  return fail(code::DENIED, "only root, on the node itself, may manage API keys");
}

bool has_expired(const pb::ApiKey& key) {
  return key.expires_unix_ms() != 0 && key.expires_unix_ms() <= unix_ms_now();
}

result<pb::ApiKey> plan_key(const pb::CreateKey& request) {
  const std::string id = random_hex(id_digits);
  const std::string name =
      trim(request.name()).empty() ? "key-" + id : canonical_name(request.name());
  const std::string tenant =
      trim(request.tenant()).empty() ? name : canonical_name(request.tenant());
  SPACE_TRY(check_name("key", name, "._-"));
  if (name.size() == id_digits && is_hex(name))
    return fail(code::INVALID, "the name ", in_quotes(name), " could be taken for a key's id");
  if (is_local_tenant(tenant)) {
    return fail(code::INVALID, "the tenant ", in_quotes(tenant),
                " is a user of the node itself, so no key can act as it; choose another");
  }
  SPACE_TRY(check_name("tenant", tenant, "._-"));
  if (request.ttl_ms() > longest_ms) return fail(code::INVALID, "the ttl is too long");
  pb::ApiKey key;
  key.set_id(id);
  key.set_name(name);
  key.set_tenant(tenant);
  key.set_may_share_kernel(request.may_share_kernel());
  // Its policies and secrets need not exist yet. They are looked up for each sandbox.
  *key.mutable_network() = request.network();
  for (std::string& rule : *key.mutable_network()->mutable_rules())
    rule = SPACE_TRY(egress::parse_rule(rule)).text;
  key.set_created_unix_ms(unix_ms_now());
  if (request.ttl_ms() > 0)
    key.set_expires_unix_ms(key.created_unix_ms() + static_cast<int64_t>(request.ttl_ms()));
  return key;
}

}  // namespace

result<std::unique_ptr<key_ring>> key_ring::open(store& state) {
  auto ring = std::make_unique<key_ring>(state);
  SPACE_TRY(ring->load());
  return ring;
}

result<> key_ring::load() {
  std::map<std::string, pb::ApiKey> keys;
  std::set<std::string> ids;
  for (const std::string& stored : SPACE_TRY(state_.records(record_kind))) {
    pb::KeyRecord record;
    if (!record.ParseFromString(stored) || record.version() != record_version)
      return fail(code::UNSUPPORTED, "a stored API key is damaged, or from a newer spaced");
    keys[record.digest()] = record.info();
    ids.insert(record.info().id());
  }
  const std::lock_guard lock(mutex_);
  std::set<std::string> gone;
  for (const auto& [digest, key] : std::exchange(by_digest_, std::move(keys))) {
    if (!ids.contains(key.id())) gone.insert(key.id());
  }
  for (const user& each : users_) {
    if (gone.contains(each.key.id())) each.on_removed();
  }
  return {};
}

result<> key_ring::reload() {
  const std::lock_guard turn(changing_);
  return load();
}

std::optional<std::string> key_ring::find(const std::string& id_or_name) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [digest, key] : by_digest_) {
    if (key.id() == id_or_name || key.name() == id_or_name) return digest;
  }
  return std::nullopt;
}

result<pb::ApiKey> key_ring::create(const std::string& asker, const pb::CreateKey& request) {
  SPACE_TRY(check_operator(asker));
  pb::ApiKey key = SPACE_TRY(plan_key(request));
  const std::lock_guard turn(changing_);
  if (find(key.name()))
    return fail(code::EXISTS, "a key named ", in_quotes(key.name()), " already exists");
  if (by_digest_.size() >= max_keys)
    return fail(code::LIMIT, "this node already has ", max_keys, " keys; remove some");

  const std::string secret = concat(key_prefix, random_hex(key_digits));
  pb::KeyRecord record;
  record.set_version(record_version);
  *record.mutable_info() = key;
  record.set_digest(SPACE_TRY(digest_of(secret)));
  SPACE_TRY(state_.put_record(record_kind, record.digest(), record.SerializeAsString()));
  log::info("made an API key", {{"name", key.name()}, {"tenant", key.tenant()}});
  const std::lock_guard lock(mutex_);
  by_digest_[record.digest()] = key;
  key.set_key(secret);
  return key;
}

result<pb::Done> key_ring::remove(const std::string& asker, const pb::RemoveKey& request) {
  SPACE_TRY(check_operator(asker));
  const std::string wanted = canonical_name(request.key());
  const std::lock_guard turn(changing_);
  // Someone who has found a key lying about has nothing else to name it by.
  const bool is_key = wanted.starts_with(key_prefix) && wanted.size() > key_digits;
  const auto digest = is_key ? SPACE_TRY(digest_of(wanted)) : find(wanted);
  if (!digest || !by_digest_.contains(*digest))
    return fail(code::NOT_FOUND, is_key ? "that key" : "key " + in_quotes(wanted), " not found");
  SPACE_TRY(state_.remove_record(record_kind, *digest));

  const std::lock_guard lock(mutex_);
  const pb::ApiKey key = by_digest_.extract(*digest).mapped();
  for (const user& each : users_) {
    if (each.key.id() == key.id()) each.on_removed();
  }
  log::info("removed an API key", {{"name", key.name()}, {"tenant", key.tenant()}});
  return pb::Done();
}

result<pb::ApiKeyList> key_ring::list(const std::string& asker) const {
  SPACE_TRY(check_operator(asker));
  pb::ApiKeyList listed;
  const std::lock_guard lock(mutex_);
  for (const auto& [digest, key] : by_digest_) *listed.add_keys() = key;
  auto& keys = *listed.mutable_keys();
  std::sort(keys.pointer_begin(), keys.pointer_end(),
            [](const auto* left, const auto* right) { return left->name() < right->name(); });
  return listed;
}

result<key_ring::use> key_ring::check(std::string_view presented,
                                      std::function<void()> on_removed) {
  const std::string key = canonical_name(presented);
  if (key.empty()) return fail(code::DENIED, "this node needs an API key; set SPACE_API_KEY");
  if (!key.starts_with(key_prefix) || key.size() != key_prefix.size() + key_digits) {
    return fail(code::DENIED, "that is not an API key: one is ", key_prefix, " and ", key_digits,
                " hexadecimal digits");
  }
  const std::string digest = SPACE_TRY(digest_of(key));
  const std::lock_guard lock(mutex_);
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end())
    return fail(code::DENIED, "the API key is not one of this node's, or has been revoked");
  if (has_expired(found->second))
    return fail(code::DENIED, "the API key ", in_quotes(found->second.name()), " has expired");
  return lend(found->second, std::move(on_removed));
}

result<key_ring::use> key_ring::check_any(const std::function<bool(const pb::ApiKey&)>& fits,
                                          std::function<void()> on_removed) {
  const std::lock_guard lock(mutex_);
  for (const auto& [digest, key] : by_digest_) {
    if (fits(key) && !has_expired(key)) return lend(key, std::move(on_removed));
  }
  return fail(code::DENIED, "no valid API key stands behind it");
}

key_ring::use key_ring::lend(const pb::ApiKey& key, std::function<void()> on_removed) {
  const auto entry = users_.insert(users_.end(), {key, std::move(on_removed)});
  return use(&entry->key, [this, entry](const pb::ApiKey* /*key*/) {
    const std::lock_guard leaving(mutex_);
    users_.erase(entry);
  });
}

}  // namespace space::remote
