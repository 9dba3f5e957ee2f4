#include "runtime/secrets/vault.hpp"

#include <algorithm>

#include "runtime/node/private_state.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/pending_logins.hpp"
#include "runtime/secrets/placeholder.hpp"
#include "runtime/secrets/secret_rules.hpp"
#include "runtime/secrets/token_keeper.hpp"

namespace space::secrets {
namespace {

/// A secret as its owner wants it.
struct wish {
  std::string name;
  std::string value;
  std::vector<std::string> hosts;  // None keeps those that it has.
  std::string prefix;
};

template <class Texts>
std::vector<std::string> list_of(const Texts& texts) {
  return {texts.begin(), texts.end()};
}

bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

failure needs_host() {
  return fail(code::INVALID, "a secret needs a host that it may be sent to: give --host");
}

pb::Secret describe(const pb::SecretRecord& record) {
  pb::Secret shown = record.info();
  if (const result<> usable = usability_of(record); !usable)
    shown.set_problem(usable.error().message);
  return shown;
}

std::string usual_name_for(const std::string& provider) {
  std::string name = std::isdigit(static_cast<unsigned char>(provider[0])) == 0 ? "" : "_";
  for (const unsigned char each : provider)
    name += each == '-' ? '_' : static_cast<char>(std::toupper(each));
  return name + "_TOKEN";
}

}  // namespace

struct vault::parts {
  parts(vault& owner, store& state, const sealer& with, form_poster poster)
      : key(with),
        web(std::move(poster)),
        table(state, key, [&owner](const std::string& tenant) { owner.on_change(tenant); }) {}

  result<> check_room(const std::string& tenant, const std::string& name) const {
    if (table.find(tenant, name) || table.of(tenant).size() < max_secrets) return {};
    return fail(code::LIMIT, "a tenant has at most ", max_secrets, " secrets; remove one first");
  }

  result<> fulfil(const std::string& tenant, const wish& wanted, pb::SecretRecord& record) const {
    SPACE_TRY(check_room(tenant, wanted.name));
    pb::Secret& info = *record.mutable_info();
    if (!wanted.hosts.empty())
      info.mutable_hosts()->Assign(wanted.hosts.begin(), wanted.hosts.end());
    if (info.hosts().empty()) return needs_host();
    // Running commands hold the name and the placeholder, so both stay if they can.
    if (info.name().empty()) info.set_name(wanted.name);
    std::string prefix = wanted.prefix;
    if (prefix.empty()) {
      const std::string_view known = public_prefix(wanted.value);
      prefix = known == public_prefix(record.value()) ? record.prefix() : known;
    }
    if (contains(prefix, wanted.value))
      return fail(code::INVALID, "the prefix would show the whole value to the sandbox");
    if (info.placeholder().empty() || prefix != record.prefix())
      info.set_placeholder(make_placeholder(key, tenant, wanted.name, prefix, wanted.value));
    record.set_prefix(prefix);
    for (const auto& other : table.of(tenant)) {
      const secret& known = other->usable;
      if (contains(wanted.value, known.placeholder))
        return fail(code::INVALID, "the value is the placeholder of ", known.name,
                    ", not a real key");
      if (known.name != info.name() && (contains(info.placeholder(), known.placeholder) ||
                                        contains(known.placeholder, info.placeholder())))
        return fail(code::INVALID, "its placeholder would overlap that of ", known.name,
                    "; give another prefix");
    }
    replace_value(record, wanted.value);
    info.clear_provider();
    info.clear_scopes();
    record.clear_grant();
    return {};
  }

  result<pb::Secret> put(const std::string& tenant, const std::string& name,
                         const std::function<result<>(pb::SecretRecord&)>& edit) {
    return describe(
        SPACE_TRY(table.change(tenant, name, secret_table::keep::durably, edit))->record);
  }

  result<const oauth_client*> client_for(std::string_view typed) const {
    const std::string name = lower_case(trim(typed));
    if (const auto found = clients.find(name); found != clients.end()) return &found->second;
    if (name == "google") {
      return fail(code::NOT_FOUND,
                  "google needs the client_id and client_secret of an OAuth client of your own, "
                  "under [oauth.google] in the node's config");
    }
    std::string names;
    for (const auto& each : clients) names += ' ' + each.first;
    return fail(code::NOT_FOUND, "provider ", in_quotes(name), " not found; the node's config has",
                names.empty() ? " no [oauth.NAME]" : ':' + names);
  }

  const sealer& key;
  const form_poster web;
  oauth_clients clients;
  secret_table table;
  pending_logins logins;
  token_keeper tokens{table, clients};
};

vault::vault() = default;

vault::~vault() { finish(); }

result<std::unique_ptr<vault>> vault::open(private_state& kept, const config& settings) {
  return open(kept.state, kept.sealer, kept.public_roots, settings);
}

result<std::unique_ptr<vault>> vault::open(store& state, const sealer& key,
                                           const std::string& public_roots,
                                           const config& settings) {
  form_poster web = SPACE_TRY(form_poster::make(settings, public_roots));
  std::unique_ptr<vault> opened(new vault);
  opened->parts_ = std::make_unique<parts>(*opened, state, key, std::move(web));
  parts& made = *opened->parts_;
  const std::vector<provider> providers = SPACE_TRY(make_providers(settings.providers));
  for (const provider& each : providers) made.clients.try_emplace(each.name, each, made.web);
  SPACE_TRY(made.table.load());
  return opened;
}

void vault::start(metrics& shown) {
  shown.show(
      {"space_secrets", "Secrets of all tenants.", {}, [this] { return parts_->table.size(); }});
  parts_->tokens.start(shown);
}

result<> vault::reload() { return parts_->table.load(); }

void vault::finish() { parts_->tokens.finish(); }

result<pb::Secret> vault::set(const std::string& tenant, const pb::SetSecret& request) {
  wish wanted;
  wanted.name = SPACE_TRY(parse_name(request.name()));
  wanted.value = SPACE_TRY(parse_value(request.value()));
  wanted.hosts = SPACE_TRY(parse_hosts(list_of(request.hosts())));
  wanted.prefix = SPACE_TRY(parse_prefix(request.prefix()));
  return parts_->put(tenant, wanted.name, [&](pb::SecretRecord& record) {
    return parts_->fulfil(tenant, wanted, record);
  });
}

result<pb::Done> vault::remove(const std::string& tenant, const pb::RemoveSecret& request) {
  const auto removed = SPACE_TRY(parts_->table.remove(tenant, request.name()));
  parts_->tokens.revoke_soon(tenant, removed->record);
  return pb::Done();
}

result<pb::Login> vault::begin_login(const std::string& tenant, const pb::BeginLogin& request) {
  pending_logins::goal wanted;
  wanted.client = SPACE_TRY(parts_->client_for(request.provider()));
  const provider& settings = wanted.client->settings;
  wanted.name = SPACE_TRY(
      parse_name(trim(request.name()).empty() ? usual_name_for(settings.name) : request.name()));
  wanted.scopes = SPACE_TRY(
      parse_scopes(request.scopes().empty() ? settings.scopes : list_of(request.scopes())));
  wanted.hosts =
      SPACE_TRY(parse_hosts(request.hosts().empty() ? settings.hosts : list_of(request.hosts())));
  if (wanted.hosts.empty()) return needs_host();
  if (wanted.scopes.empty() && settings.needs_scopes)
    return fail(code::INVALID, settings.name, " needs to know what the login is for: give --scope");
  SPACE_TRY(parts_->check_room(tenant, wanted.name));
  return parts_->logins.begin(tenant, std::move(wanted), request.redirect_uri());
}

result<pb::Login> vault::finish_login(const std::string& tenant, const pb::FinishLogin& request) {
  pending_logins::progress now = SPACE_TRY(parts_->logins.advance(tenant, request));
  if (!now.tokens) return now.shown;
  const pending_logins::goal& wanted = now.wanted;
  const auto keep_login = [&](pb::SecretRecord& record) -> result<> {
    SPACE_TRY(
        parts_->fulfil(tenant, {wanted.name, now.tokens->access_token(), wanted.hosts}, record));
    record.mutable_info()->set_provider(wanted.client->settings.name);
    record.mutable_info()->mutable_scopes()->Assign(wanted.scopes.begin(), wanted.scopes.end());
    record.mutable_grant()->set_id(now.shown.id());
    take_tokens(record, *now.tokens);
    return {};
  };
  *now.shown.mutable_secret() = SPACE_TRY(parts_->put(tenant, wanted.name, keep_login));
  return now.shown;
}

pb::SecretList vault::list(const std::string& tenant) const {
  pb::SecretList all;
  for (const auto& each : parts_->table.of(tenant)) *all.add_secrets() = describe(each->record);
  return all;
}

result<std::shared_ptr<const secret>> vault::find(const std::string& tenant,
                                                  std::string_view name) const {
  const auto found = SPACE_TRY(parts_->table.find(tenant, name));
  return std::shared_ptr<const secret>(found, &found->usable);
}

void vault::refresh(const std::string& tenant, const std::string& name,
                    std::function<void(result<>)> done) {
  parts_->tokens.refresh(tenant, name, std::move(done));
}

}  // namespace space::secrets
