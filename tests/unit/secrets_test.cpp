#include <sys/stat.h>

#include <filesystem>
#include <future>
#include <random>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/placeholder.hpp"
#include "runtime/secrets/secret_rules.hpp"
#include "runtime/secrets/token_keeper.hpp"
#include "runtime/secrets/vault.hpp"
#include "tests/unit/support.hpp"

namespace space::secrets {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;
using testing::StartsWith;

constexpr int64_t hour_ms = 3'600'000;

class kept_secrets : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(folder_.data()), nullptr);
    state.emplace(store::open(path("state.db")).value());
    key.emplace(sealer::open(path("key"), *state).value());
    ASSERT_EQ(reopen(), "");
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(std::string_view name) const { return concat(folder_, '/', name); }

  std::string reopen(const config& settings = {}) {
    auto opened = vault::open(*state, *key, "", settings);
    if (opened) secrets = std::move(*opened);
    return message_of(opened);
  }

  result<pb::Secret> set(const std::string& name, const std::string& value,
                         const std::vector<std::string>& hosts = {"api.test"},
                         const std::string& prefix = "", const std::string& tenant = "root") {
    pb::SetSecret request;
    request.set_name(name);
    request.set_value(value);
    request.set_prefix(prefix);
    request.mutable_hosts()->Assign(hosts.begin(), hosts.end());
    return secrets->set(tenant, request);
  }

  result<pb::Done> remove(const std::string& name) {
    pb::RemoveSecret request;
    request.set_name(name);
    return secrets->remove("root", request);
  }

  secret find(const std::string& name) { return *secrets->find("root", name).value(); }

  std::string open_with(std::string_view text, mode_t mode = 0600) {
    EXPECT_TRUE(os::replace_file(AT_FDCWD, path("given"), text, 0600));
    ::chmod(path("given").c_str(), mode);
    return message_of(sealer::open(path("given"), *state));
  }

  std::string random_text(size_t size, std::string_view alphabet) {
    std::string text(size, '\0');
    for (char& each : text)
      each = alphabet.empty() ? static_cast<char>(random()) : alphabet[random() % alphabet.size()];
    return text;
  }

  std::optional<store> state;
  std::optional<sealer> key;
  std::unique_ptr<vault> secrets;
  std::mt19937 random{4};  // NOLINT(*msc*): seeded on purpose.

 private:
  std::string folder_ = testing::TempDir() + "secrets-XXXXXX";
};

TEST_F(kept_secrets, what_is_sealed_opens_only_whole_and_with_its_key_and_context) {
  store other_state = store::open(path("other.db")).value();
  const sealer other = sealer::open(path("other"), other_state).value();
  for (size_t round = 0; round < 200; ++round) {
    const std::string plain = random_text(round, "");
    const std::string context = random_text(random() % 20, "");
    std::string sealed = key->seal(plain, context);
    EXPECT_EQ(key->unseal(sealed, context).value(), plain);
    EXPECT_NE(key->seal(plain, context), sealed);
    EXPECT_FALSE(key->unseal(sealed, context + '\0'));
    EXPECT_FALSE(other.unseal(sealed, context));
    EXPECT_FALSE(key->unseal(sealed.substr(0, random() % sealed.size()), context));
    char& damaged = sealed[random() % sealed.size()];
    damaged = static_cast<char>(damaged ^ 1 << random() % 8);
    EXPECT_FALSE(key->unseal(sealed, context));
  }
  EXPECT_NE(key->derive("a"), key->derive("b"));
  EXPECT_NE(key->derive("a"), other.derive("a"));
}

TEST_F(kept_secrets, a_key_file_must_be_private_well_formed_and_the_stores_own) {
  std::string digits(trim(os::read_file(AT_FDCWD, path("key")).value()));
  for (char& each : digits) each = static_cast<char>(std::toupper(each));
  for (const char* ending : {"", "\n", "\r\n"}) EXPECT_EQ(open_with(digits + ending), "");
  EXPECT_EQ(open_with(digits, 0400), "");
  EXPECT_THAT(open_with(digits, 0640), HasSubstr("chmod 600"));
  EXPECT_THAT(open_with(digits.substr(1)), HasSubstr("64 hexadecimal digits"));
  EXPECT_THAT(open_with('x' + digits.substr(1)), HasSubstr("64 hexadecimal digits"));
  EXPECT_THAT(open_with(random_hex(64)), HasSubstr("is not the one"));
  EXPECT_THAT(message_of(sealer::open(path(""), *state)), HasSubstr("not a regular file"));
  EXPECT_THAT(message_of(sealer::open(path("absent"), *state)), HasSubstr("is missing"));
  EXPECT_FALSE(os::exists(AT_FDCWD, path("absent")));
  EXPECT_EQ(sealer::open(path("key"), *state).value().derive("a"), key->derive("a"));
}

TEST_F(kept_secrets, names_and_values_are_checked_on_both_sides_of_each_limit) {
  for (const std::string& name : {std::string("_a9"), std::string(max_name_bytes, 'n')})
    EXPECT_EQ(message_of(set(name, "value")), "");
  for (const std::string name : {"", "9a", "a-b", "a b", "KEY=hunter2", "é"})
    EXPECT_THAT(message_of(set(name, "value")), HasSubstr("letters, digits and _"));
  EXPECT_FALSE(set(std::string(max_name_bytes + 1, 'n'), "value"));
  for (const char* name : {"PATH", "home", "LD_PRELOAD", "SSL_CERT_FILE"})
    EXPECT_THAT(message_of(set(name, "value")), HasSubstr("commands depend on"));

  EXPECT_TRUE(set("KEY", std::string(max_value_bytes, 'v') + "\r\n"));
  EXPECT_THAT(message_of(set("KEY", std::string(max_value_bytes + 1, 'v'))), HasSubstr("16 KiB"));
  EXPECT_TRUE(set("KEY", "\xEF\xBB\xBF a é\r\n"));
  EXPECT_EQ(find("KEY").value, "a é");
  EXPECT_THAT(message_of(set("KEY", "abc\n")), HasSubstr("under 4 bytes"));
  EXPECT_THAT(message_of(set("KEY", "\n")), HasSubstr("empty"));
  for (const char control : {'\n', '\r', '\t', '\0', '\x7f'}) {
    EXPECT_THAT(message_of(set("KEY", concat("hunter", control, "two"))),
                testing::AllOf(HasSubstr("headers"), Not(HasSubstr("hunter"))));
  }
  EXPECT_EQ(find("KEY").value, "a é");
}

TEST_F(kept_secrets, hosts_are_required_inspected_and_bounded) {
  EXPECT_THAT(message_of(set("KEY", "value", {})), HasSubstr("--host"));
  EXPECT_THAT(message_of(set("KEY", "value", {"@web"})), HasSubstr("named hosts"));
  EXPECT_THAT(message_of(set("KEY", "value", {"tcp://db.test:1"})), HasSubstr("named hosts"));
  EXPECT_THAT(set("KEY", "value", {"API.test", "api.test."})->hosts(), ElementsAre("api.test"));
  EXPECT_THAT(set("KEY", "other", {})->hosts(), ElementsAre("api.test"));
  std::vector<std::string> hosts;
  while (hosts.size() < max_hosts) hosts.push_back(concat('h', hosts.size(), ".test"));
  EXPECT_TRUE(set("KEY", "value", hosts));
  hosts.emplace_back("one-more.test");
  EXPECT_THAT(message_of(set("KEY", "value", hosts)), HasSubstr("at most 64"));
}

TEST_F(kept_secrets, a_full_tenant_can_replace_but_not_add) {
  for (size_t made = 0; made < max_secrets; ++made) ASSERT_TRUE(set(concat('K', made), "value"));
  EXPECT_THAT(message_of(set("MORE", "value")), HasSubstr("at most 256"));
  EXPECT_TRUE(set("K0", "other"));
  EXPECT_TRUE(set("MORE", "value", {"api.test"}, "", "uid:7"));
  EXPECT_TRUE(remove("k1"));
  EXPECT_TRUE(set("MORE", "value"));
}

TEST_F(kept_secrets, a_placeholder_has_the_shape_of_its_key_and_nothing_else_of_it) {
  constexpr std::string_view letters = "abcdefXYZ0123_-";
  for (const std::string prefix : {"sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "AIza", "ya29."}) {
    for (size_t size = 24; size < 200; size += 1 + random() % 20) {
      const std::string value = prefix + random_text(size, letters);
      ASSERT_EQ(public_prefix(value), prefix);
      const std::string made = make_placeholder(*key, "root", "KEY", prefix, value);
      EXPECT_EQ(made.size(), value.size());
      EXPECT_THAT(made, StartsWith(prefix));
      EXPECT_THAT(made.substr(prefix.size()), MatchesRegex("[A-Za-z0-9]+"));
      const std::string another = prefix + random_text(size, letters);
      EXPECT_EQ(made, make_placeholder(*key, "root", "key", prefix, another));
      EXPECT_NE(made, make_placeholder(*key, "uid:7", "KEY", prefix, value));
      EXPECT_THAT(make_placeholder(*key, "root", "KEY", prefix, value + 'x'), Not(HasSubstr(made)));
    }
  }
  const std::string plain = make_placeholder(*key, "root", "KEY", "", "word");
  for (const char* password :
       {"sk-8", "hunter2", "sk- a long phrase that starts just like a key"}) {
    EXPECT_EQ(public_prefix(password), "");
    EXPECT_EQ(make_placeholder(*key, "root", "KEY", "", password), plain);
  }
}

TEST_F(kept_secrets, a_placeholder_changes_only_with_its_prefix) {
  const auto placeholder = [&](const std::string& value, const std::string& prefix = "") {
    return set("KEY", value, {"api.test"}, prefix).value().placeholder();
  };
  const std::string first = placeholder("ghp_" + random_hex(36));
  EXPECT_EQ(placeholder("ghp_" + random_hex(60)), first);
  const std::string chosen = placeholder("ghp_" + random_hex(36), "acme_");
  EXPECT_THAT(chosen, StartsWith("acme_"));
  EXPECT_EQ(placeholder("ghp_" + random_hex(36)), chosen);
  EXPECT_EQ(placeholder("ghp_" + random_hex(70), "acme_"), chosen);
  EXPECT_THAT(placeholder("github_pat_" + random_hex(82)), StartsWith("github_pat_"));

  const std::string plain = set("PLAIN", "word")->placeholder();
  EXPECT_THAT(message_of(set("KEY", "value", {}, plain)), HasSubstr("overlap that of PLAIN"));
  EXPECT_THAT(message_of(set("KEY", "value", {}, "a b")), HasSubstr("prefix"));
  EXPECT_THAT(message_of(set("KEY", "value", {}, "value")), HasSubstr("whole value"));
  EXPECT_THAT(message_of(set("KEY", plain)), HasSubstr("is the placeholder of PLAIN"));
}

TEST_F(kept_secrets, a_replacement_keeps_the_name_and_two_former_values_across_a_restart) {
  std::vector<std::string> seen;
  secrets->on_change = [&](const std::string& tenant) {
    seen.push_back(secrets->find(tenant, "api_key").value()->value);
  };
  ASSERT_TRUE(set("Api_Key", "first"));
  for (const char* value : {"second", "third", "fourth", "fourth"})
    ASSERT_TRUE(set("API_KEY", value));
  EXPECT_THAT(seen, ElementsAre("first", "second", "third", "fourth", "fourth"));
  ASSERT_EQ(reopen(), "");
  EXPECT_EQ(find(" api_key\n").name, "Api_Key");
  EXPECT_THAT(find("api_key").former_values, ElementsAre("third", "second"));
  EXPECT_THAT(message_of(secrets->find("uid:7", "api_key")), HasSubstr("not found"));
  EXPECT_TRUE(remove("API_key"));
  ASSERT_EQ(reopen(), "");
  EXPECT_THAT(message_of(remove("API_key")), HasSubstr("not found"));
}

TEST_F(kept_secrets, a_record_cannot_be_moved_to_another_tenant_and_a_newer_one_stops_the_start) {
  ASSERT_TRUE(set("KEY", "value"));
  pb::SealedSecret stored;
  ASSERT_TRUE(stored.ParseFromString(state->records("secret")->front()));
  stored.set_tenant("uid:7");
  ASSERT_TRUE(state->put_record("secret", "moved", stored.SerializeAsString()));
  ASSERT_EQ(reopen(), "");
  EXPECT_FALSE(secrets->find("uid:7", "KEY"));
  EXPECT_EQ(find("KEY").value, "value");
  stored.set_version(2);
  ASSERT_TRUE(state->put_record("secret", "moved", stored.SerializeAsString()));
  EXPECT_THAT(reopen(), HasSubstr("newer version"));
}

TEST_F(kept_secrets, a_bad_provider_is_refused_with_its_place_and_cause) {
  const auto with = [&](std::string provider_settings::* setting, const std::string& text) {
    config settings;
    settings.providers["corp"] = {.client_id = "id",
                                  .authorization_url = "https://login.test/authorize?realm=a",
                                  .token_url = "https://login.test/token"};
    settings.providers["corp"].*setting = text;
    return reopen(settings);
  };
  for (const char* url :
       {"HTTPS://a.test", "http://127.0.0.1:1/t", "http://localhost/", "http://[::1]/"})
    EXPECT_EQ(with(&provider_settings::token_url, url), "");
  for (const char* url :
       {"", "a.test/token", "http://a.test/", "http://127.0.0.1.a.test/", "ftp://a.test/",
        "https://u:p@a.test/", "https://a.test/#x", "http://localhost\\@a.test/"})
    EXPECT_THAT(with(&provider_settings::token_url, url), StartsWith("oauth.corp.token_url: "))
        << url;
  EXPECT_EQ(with(&provider_settings::client_id, ""), "oauth.corp.client_id: is missing");
  EXPECT_THAT(with(&provider_settings::authorization_url, ""), HasSubstr("device_url"));
  EXPECT_THAT(with(&provider_settings::redirect_uri, "https://a.test/"), HasSubstr("loopback"));

  provider_settings google{.client_id = "id"};
  EXPECT_THAT(message_of(make_provider("google", google)),
              StartsWith("oauth.google.client_secret"));
  google.client_secret = "secret";
  google.parameters = {"prompt=select_account consent"};
  EXPECT_THAT(make_provider("google", google)->parameters,
              ElementsAre("prompt=select_account consent", "access_type=offline"));
  google.parameters = {"code_challenge_method=plain"};
  EXPECT_THAT(message_of(make_provider("google", google)), HasSubstr("for the node to set"));
}

TEST_F(kept_secrets, random_forms_survive_the_round_trip) {
  for (size_t round = 0; round < 200; ++round) {
    form fields;
    while (fields.size() < round % 5)
      fields[random_text(1 + random() % 8, "")] = random_text(random() % 12, "&=+% a\n\xff");
    EXPECT_EQ(decode_form(encode_form(fields)).value(), fields);
  }
  EXPECT_THAT(message_of(decode_form("state=a&%73tate=b")), HasSubstr("twice"));
}

TEST_F(kept_secrets, a_token_goes_stale_ahead_of_expiry_and_outlasts_a_failed_refresh) {
  secret_table table(*state, *key, [](const std::string&) {});
  const oauth_clients none;
  metrics shown;
  token_keeper keeper(table, none);
  keeper.start(shown);
  const auto issue = [&](int64_t age_ms, const std::string& refresh_token) {
    pb::Tokens tokens;
    tokens.set_access_token("access");
    tokens.set_refresh_token(refresh_token);
    tokens.set_issued_unix_ms(unix_ms_now() - age_ms);
    tokens.set_lifetime_ms(hour_ms);
    const auto edit = [&](pb::SecretRecord& record) {
      record.Clear();
      record.mutable_info()->set_provider("gone");
      record.mutable_grant()->set_id("id");
      take_tokens(record, tokens);
      return result<>();
    };
    return table.change("root", "T", secret_table::keep::in_memory, edit)
               .value()
               ->usable.stale_unix_ms -
           tokens.issued_unix_ms();
  };
  const auto refresh = [&] {
    auto outcome = std::make_shared<std::promise<std::string>>();
    keeper.refresh("root", "T",
                   [outcome](const result<>& done) { outcome->set_value(message_of(done)); });
    return outcome->get_future().get();
  };
  const auto failures = [&] { return table.find("root", "T").value()->record.grant().failures(); };

  EXPECT_EQ(issue(0, "refresh"), hour_ms - 300'000);
  EXPECT_EQ(refresh(), "");
  EXPECT_EQ(failures(), 0U);

  issue(hour_ms - 200'000, "refresh");
  const int64_t before = unix_ms_now();
  EXPECT_EQ(refresh(), "");
  EXPECT_EQ(failures(), 1U);
  EXPECT_GE(table.find("root", "T").value()->usable.stale_unix_ms, before + 1000);

  issue(hour_ms, "refresh");
  EXPECT_THAT(refresh(), HasSubstr("has no [oauth.gone]"));

  EXPECT_EQ(issue(hour_ms, ""), hour_ms);
  EXPECT_THAT(refresh(), HasSubstr("space login gone"));
  keeper.finish();
}

}  // namespace
}  // namespace space::secrets
