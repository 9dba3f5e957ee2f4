#include "runtime/egress/network_settings.hpp"

#include <algorithm>
#include <unordered_set>

#include "runtime/node/session_rules.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

constexpr int max_rules = 1000;
constexpr int max_names = 64;
constexpr size_t max_purpose_bytes = 64;

using names = google::protobuf::RepeatedPtrField<std::string>;

template <class Texts>
std::string listed(const Texts& all) {
  constexpr size_t max_listed = 20;
  std::string text;
  size_t count = 0;
  for (const std::string& each : all) {
    if (++count > max_listed) return concat(text, " and ", all.size() - max_listed, " more");
    text += concat(text.empty() ? "" : ", ", printable(each));
  }
  return text.empty() ? "none" : text;
}

bool lists(const std::vector<std::string>& choices, std::string_view given) {
  return std::ranges::any_of(choices, [&](const std::string& each) {
    return canonical_name(each) == canonical_name(given);
  });
}

bool has_label(const pb::Session& session, std::string_view pair) {
  const size_t equals = pair.find('=');
  return std::ranges::any_of(session.labels(), [&](const pb::Label& had) {
    return had.key() == trim(pair.substr(0, equals)) &&
           had.value() == trim(pair.substr(equals + 1));
  });
}

/// Who a session is, and what it is for.
struct origin {
  const std::string& tenant;
  const pb::Session& session;
  const std::string& purpose;
};

result<const policy_settings*> find_policy(const config& settings, const std::string& name,
                                           const origin& from) {
  const auto is_for_tenant = [&](const policy_settings& policy) {
    return policy.tenants.empty() || lists(policy.tenants, from.tenant);
  };
  const auto found = settings.policies.find(name);
  if (found == settings.policies.end() || !is_for_tenant(found->second)) {
    std::vector<std::string> usable;
    for (const auto& [other, policy] : settings.policies) {
      if (is_for_tenant(policy)) usable.push_back(other);
    }
    return fail(code::NOT_FOUND, "the node has no policy ", in_quotes(name), " for the tenant ",
                from.tenant, "; it has: ", listed(usable));
  }
  const policy_settings& policy = found->second;
  const auto unmet = [&](const char* what, const std::vector<std::string>& wanted) {
    return fail(code::DENIED, "the policy ", name, " needs ", what, listed(wanted));
  };
  if (!policy.templates.empty() && !lists(policy.templates, from.session.template_name()) &&
      !lists(policy.templates, from.session.template_digest()))
    return unmet("a --template of: ", policy.templates);
  if (!std::ranges::all_of(policy.labels,
                           [&](const auto& pair) { return has_label(from.session, pair); }))
    return unmet("each --label of: ", policy.labels);
  if (!policy.purposes.empty() && !lists(policy.purposes, from.purpose))
    return unmet("a --purpose of: ", policy.purposes);
  return &policy;
}

void put(names& all, const std::string& name) {
  if (std::ranges::count(all, name) == 0) *all.Add() = name;
}

failure not_among(const names& all, const char* what, const std::string& name) {
  return fail(code::NOT_FOUND, "the session has no ", what, ' ', in_quotes(name),
              "; it has: ", listed(all));
}

result<> take(names& all, const char* what, const std::string& name) {
  const auto found = std::ranges::find(all, canonical_name(name), canonical_name);
  if (found == all.end()) return not_among(all, what, name);
  all.erase(found);
  return {};
}

result<names> changed_rules(const names& before, const names& allow, const names& revoke) {
  std::unordered_set<std::string> held(before.begin(), before.end());
  for (const std::string& text : revoke) {
    const std::string canonical = SPACE_TRY(parse_rule(text)).text;
    if (held.erase(canonical) == 0) return not_among(before, "rule", canonical);
  }
  names after;
  for (const std::string& text : before) {
    if (held.contains(text)) *after.Add() = text;
  }
  for (const std::string& text : allow) {
    const auto [place, is_new] = held.insert(SPACE_TRY(parse_rule(text)).text);
    if (is_new) *after.Add() = *place;
  }
  return after;
}

result<> check_sizes(const pb::Network& network) {
  if (network.rules_size() > max_rules) return fail(code::LIMIT, "more than ", max_rules, " rules");
  if (std::max(network.policies_size(), network.secrets_size()) > max_names)
    return fail(code::LIMIT, "more than ", max_names, " policies or secrets");
  return {};
}

result<std::string> purpose_in(const pb::Network& asked) {
  std::string purpose = canonical_name(asked.purpose());
  if (purpose.size() <= max_purpose_bytes &&
      purpose.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos)
    return purpose;
  return fail(code::INVALID, "the purpose ", in_quotes(purpose), " must be one word of at most ",
              max_purpose_bytes, " letters, digits or any of ._-");
}

ceiling ceiling_of(const std::string& tenant, const config& settings) {
  ceiling limit{is_local_tenant(tenant), {}};
  if (const auto found = settings.tenants.find(tenant); found != settings.tenants.end()) {
    for (const std::string& text : found->second.private_networks)
      limit.networks.push_back(parse_network(text).value());
  }
  return limit;
}

}  // namespace

result<pb::Network> changed_network(const std::string& tenant, const pb::Session& session,
                                    const pb::Network& allow, const pb::Network& revoke,
                                    const config& settings, const secrets::vault& vault) {
  SPACE_TRY(check_sizes(allow));
  SPACE_TRY(check_sizes(revoke));
  pb::Network network = session.network();
  if (session.id().empty()) {
    network.set_purpose(SPACE_TRY(purpose_in(allow)));
  } else if (!allow.purpose().empty() || !revoke.purpose().empty()) {
    return fail(code::INVALID, "a session's purpose is fixed when it is made");
  }
  *network.mutable_rules() =
      SPACE_TRY(changed_rules(network.rules(), allow.rules(), revoke.rules()));
  for (const std::string& name : revoke.policies())
    SPACE_TRY(take(*network.mutable_policies(), "policy", name));
  for (const std::string& name : revoke.secrets())
    SPACE_TRY(take(*network.mutable_secrets(), "secret", name));

  for (const std::string& name : allow.policies()) {
    SPACE_TRY(find_policy(settings, canonical_name(name), {tenant, session, network.purpose()}));
    put(*network.mutable_policies(), canonical_name(name));
  }
  for (const std::string& name : allow.secrets())
    put(*network.mutable_secrets(), SPACE_TRY(vault.find(tenant, name))->name);
  SPACE_TRY(check_sizes(network));
  return network;
}

permissions permissions_of(const std::string& tenant, const pb::Session& session,
                           const config& settings, const secrets::vault& vault) {
  const pb::Network& network = session.network();
  permissions all{.ceiling = ceiling_of(tenant, settings), .purpose = network.purpose()};
  const auto add = [&](const std::string& text, const std::string& source) {
    if (auto parsed = parse_rule(text)) all.grants.push_back({std::move(*parsed), source, nullptr});
  };
  for (const std::string& text : network.rules()) add(text, "");
  for (const std::string& name : network.policies()) {
    const auto policy = find_policy(settings, name, {tenant, session, network.purpose()});
    if (!policy) {
      all.lapsed += concat("; the policy ", name, " no longer applies");
      continue;
    }
    for (const std::string& text : (*policy)->allow) add(text, "policy " + name);
  }
  for (const std::string& name : network.secrets()) {
    const shared_secret found = vault.find(tenant, name).value_or(nullptr);
    all.secrets.push_back(found);
    if (!found) {
      all.lapsed += concat("; the secret ", name, " was removed");
      continue;
    }
    for (const rule& host : found->hosts)
      all.grants.push_back({host, "secret " + found->name, found});
  }
  return all;
}

}  // namespace space::egress
