#include "runtime/e2b/passes.hpp"

#include <openssl/sha.h>
#include <zlib.h>

#include "runtime/egress/encodings.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/same_secret.hpp"

namespace space::e2b {
namespace {

// With its port before it, an id must fit in one label of a host name.
constexpr size_t hint_digits = 8;
constexpr size_t seal_digits = 24;
constexpr size_t token_digits = 40;
constexpr size_t max_recent_tokens = 1024;
constexpr size_t max_link_bytes = 4400;

/// Spares a stranger's request the work of trying each tenant's seal.
std::string hint_at(const std::string& tenant) {
  const auto sum = static_cast<uint32_t>(
      ::crc32_z(0, reinterpret_cast<const Bytef*>(tenant.data()), tenant.size()));
  return to_hex({reinterpret_cast<const char*>(&sum), sizeof sum});
}

bool is_signed_with(const signed_link& link, const std::string& token) {
  const std::string text =
      concat(link.claim, ':', token, link.expiry.empty() ? "" : ":", link.expiry);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  const std::string padded =
      egress::to_base64({reinterpret_cast<const char*>(digest.data()), digest.size()});
  return secrets::is_same_secret(link.signature, "v1_" + padded.substr(0, padded.find('=')));
}

failure rejected(std::string why) {
  return failure(error{code::DENIED, std::move(why), EKEYREJECTED});
}

}  // namespace

std::string passes::sandbox_id(const std::string& tenant, const std::string& session) const {
  const std::string seal = to_hex(sealer_.derive(concat("e2b sandbox ", session, ' ', tenant)));
  return concat(session, hint_at(tenant), seal.substr(0, seal_digits));
}

std::string passes::session_in(std::string_view sandbox) {
  return std::string(sandbox.substr(0, session_id_digits));
}

bool passes::looks_like_id(std::string_view text) {
  return text.size() == session_id_digits + hint_digits + seal_digits && is_hex(text);
}

bool passes::owns(const std::string& tenant, std::string_view sandbox) const {
  return looks_like_id(sandbox) &&
         sandbox.substr(session_id_digits, hint_digits) == hint_at(tenant) &&
         secrets::is_same_secret(sandbox, sandbox_id(tenant, session_in(sandbox)));
}

std::string passes::token(token_kind kind, const std::string& sandbox,
                          const pb::ApiKey& key) const {
  const char* purpose = kind == token_kind::access ? "e2b access " : "e2b traffic ";
  const std::string seal = to_hex(sealer_.derive(concat(purpose, key.id(), ' ', sandbox)));
  return key.id() + seal.substr(0, token_digits);
}

std::string passes::issue(token_kind kind, const std::string& sandbox, const pb::ApiKey& key) {
  std::string issued = token(kind, sandbox, key);
  if (kind == token_kind::access) remember(sandbox, issued);
  return issued;
}

void passes::remember(const std::string& sandbox, const std::string& access_token) {
  const std::lock_guard lock(mutex_);
  if (!recent_sandboxes_.emplace(access_token, sandbox).second) return;
  recent_tokens_.push_back(access_token);
  if (recent_tokens_.size() <= max_recent_tokens) return;
  recent_sandboxes_.erase(recent_tokens_.front());
  recent_tokens_.pop_front();
}

result<passes::use> passes::check_api_key(std::string_view shown,
                                          const std::function<void()>& on_removed) {
  constexpr std::string_view their_prefix = "e2b_";  // Older SDKs insist on it.
  if (shown.empty()) return rejected("this needs an API key; set E2B_API_KEY");
  const std::string key = shown.starts_with(their_prefix)
                              ? concat("space_key_", shown.substr(their_prefix.size()))
                              : std::string(shown);
  auto found = keys_.check(key, on_removed);
  return found ? found : rejected(found.error().message);
}

result<passes::use> passes::check_id(const std::string& sandbox,
                                     const std::function<void()>& on_removed) {
  auto found = keys_.check_any([&](const pb::ApiKey& key) { return owns(key.tenant(), sandbox); },
                               on_removed);
  return found ? found : rejected("that is no sandbox's id");
}

result<passes::use> passes::check_token(token_kind kind, const std::string& sandbox,
                                        std::string_view shown,
                                        const std::function<void()>& on_removed) {
  const auto fits = [&](const pb::ApiKey& key) {
    return shown.starts_with(key.id()) && secrets::is_same_secret(shown, token(kind, sandbox, key));
  };
  auto found = keys_.check_any(fits, on_removed);
  if (!found) return rejected("the sandbox's token is missing or wrong, or its API key has gone");
  if (kind == token_kind::access) remember(sandbox, std::string(shown));
  return found;
}

result<passes::use> passes::check_link(std::string& sandbox, const signed_link& shown,
                                       const std::function<void()>& on_removed) {
  if (shown.claim.size() + shown.expiry.size() > max_link_bytes)
    return rejected("the link is too long");
  if (sandbox.empty()) {
    std::unique_lock lock(mutex_);
    const std::map<std::string, std::string> recent = recent_sandboxes_;
    lock.unlock();
    const auto found = std::ranges::find_if(
        recent, [&](const auto& each) { return is_signed_with(shown, each.first); });
    if (found == recent.end())
      return rejected("the signature is wrong, or its sandbox has not been used of late");
    sandbox = found->second;
  }
  const auto fits = [&](const pb::ApiKey& key) {
    return owns(key.tenant(), sandbox) &&
           is_signed_with(shown, token(token_kind::access, sandbox, key));
  };
  auto found = keys_.check_any(fits, on_removed);
  if (!found) return rejected("the signature is wrong, or its API key has gone");
  if (!shown.expiry.empty() && to_number<int64_t>(shown.expiry).value_or(0) < unix_ms_now() / 1000)
    return rejected("signature is already expired");
  return found;
}

}  // namespace space::e2b
