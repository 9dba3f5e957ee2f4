#include "runtime/secrets/sealer.hpp"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::secrets {
namespace {

// Sealed: the version, a nonce, the ciphertext, the tag.
constexpr char sealed_version = 1;
constexpr size_t nonce_bytes = 12;
constexpr size_t header_bytes = 1 + nonce_bytes;
constexpr size_t tag_bytes = 16;

constexpr size_t key_bytes = 32;
constexpr size_t max_key_file_bytes = 4096;
constexpr std::string_view key_check = "key check";

unsigned char* octets(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// For what fails only if OpenSSL is out of memory or broken.
void require(bool worked) {
  if (!worked) std::abort();
}

std::string hmac(std::string_view key, std::string_view text) {
  std::string digest(key_bytes, '\0');
  require(::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(text),
                 text.size(), octets(digest), nullptr) != nullptr);
  return digest;
}

enum class direction { decrypt, encrypt };

/// AES-256-GCM on `text` in place. It writes or checks `tag`.
bool run_cipher(direction way, std::string_view key, std::string_view header,
                std::string_view context, std::string& text, std::string& tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> cipher(::EVP_CIPHER_CTX_new(),
                                                                          ::EVP_CIPHER_CTX_free);
  int written = 0;
  const auto feed = [&](unsigned char* output, std::string_view input) {
    require(input.empty() || ::EVP_CipherUpdate(cipher.get(), output, &written, octets(input),
                                                static_cast<int>(input.size())) == 1);
  };
  const auto pass_tag = [&](int command) {
    require(::EVP_CIPHER_CTX_ctrl(cipher.get(), command, tag_bytes, tag.data()) == 1);
  };
  require(cipher && ::EVP_CipherInit_ex(cipher.get(), ::EVP_aes_256_gcm(), nullptr, octets(key),
                                        octets(header.substr(1)), static_cast<int>(way)) == 1);
  feed(nullptr, header);
  feed(nullptr, context);
  feed(octets(text), text);
  if (way == direction::decrypt) pass_tag(EVP_CTRL_GCM_SET_TAG);
  if (::EVP_CipherFinal_ex(cipher.get(), octets(text), &written) != 1) return false;
  if (way == direction::encrypt) pass_tag(EVP_CTRL_GCM_GET_TAG);
  return true;
}

result<> make_key_file(const std::string& path) {
  const size_t name_start = path.rfind('/') + 1;
  const os::unique_fd folder =
      SPACE_TRY(os::open_at(AT_FDCWD, path.substr(0, name_start) + '.', O_RDONLY | O_DIRECTORY));
  return os::replace_file(folder.get(), path.substr(name_start), random_hex(2 * key_bytes) + '\n',
                          0600);
}

result<std::string> read_key_file(const std::string& path) {
  const os::unique_fd file = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK));
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), "examine it");
  if (!S_ISREG(status.st_mode)) return fail(code::INVALID, "it is not a regular file");
  if (status.st_uid != ::geteuid())
    return fail(code::DENIED, "it belongs to another user; run chown ", ::geteuid(), " on it");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    return fail(code::DENIED, "other users have access to it; run chmod 600 on it");
  const std::string digits =
      lower_case(trim(SPACE_TRY(os::read_all(file.get(), max_key_file_bytes))));
  if (digits.size() != 2 * key_bytes || !is_hex(digits))
    return fail(code::INVALID, "it must hold 64 hexadecimal digits, as from openssl rand -hex 32");
  std::string key(key_bytes, '\0');
  for (size_t at = 0; at < key_bytes; ++at)
    std::from_chars(&digits[2 * at], &digits[2 * at + 2], octets(key)[at], 16);
  return key;
}

}  // namespace

sealer::sealer(std::string_view master_key)
    : sealing_key_(hmac(master_key, "SPACE seal 1")),
      deriving_key_(hmac(master_key, "SPACE derive 1")) {}

result<sealer> sealer::open(const std::string& key_file, store& state) {
  const auto checks = SPACE_TRY(state.records(key_check));
  const std::string subject = "the key file " + printable(key_file);
  constexpr std::string_view remedy = "; put the right one back, or see docs/secrets.md";
  if (!os::exists(AT_FDCWD, key_file)) {
    if (!checks.empty()) {
      return fail(code::NOT_FOUND, subject,
                  " is missing, and this node's secrets are sealed with it", remedy);
    }
    if (auto made = make_key_file(key_file); !made) return within(made.error(), subject);
  }
  const auto key = read_key_file(key_file);
  if (!key) return within(key.error(), subject);
  sealer opened(*key);
  if (checks.empty()) {
    SPACE_TRY(state.put_record(key_check, key_check, opened.seal("", key_check)));
  } else if (!opened.unseal(checks.front(), key_check)) {
    return fail(code::INVALID, subject, " is not the one that this node's secrets are sealed with",
                remedy);
  }
  return opened;
}

std::string sealer::seal(std::string_view plain, std::string_view context) const {
  std::string header(header_bytes, sealed_version);
  std::string text(plain);
  std::string tag(tag_bytes, '\0');
  require(::RAND_bytes(octets(header) + 1, nonce_bytes) == 1);
  require(run_cipher(direction::encrypt, sealing_key_, header, context, text, tag));
  return concat(header, text, tag);
}

result<std::string> sealer::unseal(std::string_view sealed, std::string_view context) const {
  if (sealed.size() < header_bytes + tag_bytes)
    return fail(code::INVALID, "a sealed record is cut short");
  if (sealed[0] != sealed_version)
    return fail(code::UNSUPPORTED, "a sealed record is damaged, or from a newer version of SPACE");
  std::string text(sealed.substr(header_bytes, sealed.size() - header_bytes - tag_bytes));
  std::string tag(sealed.substr(sealed.size() - tag_bytes));
  if (!run_cipher(direction::decrypt, sealing_key_, sealed.substr(0, header_bytes), context, text,
                  tag))
    return fail(code::INVALID, "a sealed record is damaged, or was sealed with another key");
  return text;
}

std::string sealer::derive(std::string_view context) const { return hmac(deriving_key_, context); }

}  // namespace space::secrets
