#include "runtime/client/copy_secrets.hpp"

#include <algorithm>
#include <array>

#include "runtime/client/copy_git.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_key_bytes = 32 << 10;
constexpr size_t max_git_config_bytes = 1 << 20;
constexpr size_t shortest_token = 20;
constexpr std::string_view file_of_passwords = "a file of passwords";

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

bool is_env_file(std::string_view name) {
  if (ends_with_any(name, {".example", ".sample", ".template", ".dist"})) return false;
  return name.ends_with(".env") || name.starts_with(".env.") || name == ".envrc" ||
         name == ".dev.vars" || name.starts_with(".dev.vars.");
}

bool has_key_name(std::string_view name) {
  constexpr std::array ssh_names{"id_rsa",     "id_dsa",      "id_ecdsa",
                                 "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk"};
  return std::ranges::find(ssh_names, name) != ssh_names.end() ||
         ends_with_any(name, {".key", ".p12", ".pfx", ".ppk"});
}

/// A file that is a key, and not a program or a manual that quotes one.
bool has_key_contents(std::string_view name, std::string_view text) {
  const auto has = [text](std::string_view part) { return text.find(part) != text.npos; };
  if (text.starts_with('{')) return has("\"private_key\"") && has("PRIVATE KEY-----");
  const bool is_pem = name.ends_with(".pem") || text.starts_with("-----BEGIN ");
  return is_pem && (has("PRIVATE KEY-----") || has("PRIVATE KEY BLOCK-----"));
}

/// Most `.npmrc` files hold only settings, which a build needs.
bool holds_passwords(std::string_view path, std::string_view text) {
  if (path.ends_with("/.npmrc"))
    return text.find("_auth") != text.npos || text.find("_password") != text.npos;
  return ends_with_any(path, {"/.netrc", "/.git-credentials", "/.pgpass", "/.pypirc",
                              "/.aws/credentials", "/.docker/config.json", "/.kube/config",
                              ".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup"});
}

/// CI systems put their token in a header or in a remote's URL, at times as the user's name.
bool is_git_config_with_login(std::string_view path, int fd) {
  if (path.find(".git/") == path.npos || !ends_with_any(path, {"/config", "/config.worktree"}))
    return false;
  std::string text(max_git_config_bytes, '\0');
  text.resize(std::max<ssize_t>(::pread(fd, text.data(), text.size(), 0), 0));
  text = lower_case(text);
  for (const std::string_view scheme : {"http://", "https://"}) {
    for (size_t at = 0; (at = text.find(scheme, at)) != text.npos;) {
      at += scheme.size();
      std::string_view login = std::string_view(text).substr(at);
      login = login.substr(0, login.find_first_of("/ \t\r\n"));
      if (login.find('@') == login.npos) continue;
      login = login.substr(0, login.rfind('@'));
      if (login.size() >= shortest_token || login.find(':') != login.npos) return true;
    }
  }
  return text.find("extraheader") != text.npos;
}

std::optional<std::string_view> kind_of_secret(const std::string& path, int fd) {
  if (is_git_config_with_login(path, fd)) return file_of_passwords;
  // A branch may be called "fix.env", and the repository is broken without it.
  if (path.find("/.git/") != std::string::npos) return std::nullopt;
  const std::string name = archive::name_of(path);
  if (is_env_file(name)) return "a .env file";
  std::array<char, max_key_bytes> buffer;
  const ssize_t count = ::pread(fd, buffer.data(), buffer.size(), 0);
  const std::string_view text = trim({buffer.data(), count < 0 ? 0 : static_cast<size_t>(count)});
  if (has_key_name(name) || has_key_contents(name, text)) return "a private key";
  if (holds_passwords(path, text)) return file_of_passwords;
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> secret_finder::untracked_secret(const archive::tree_entry& file,
                                                                int fd) {
  const auto kind = kind_of_secret(lower_case(concat('/', file.path)), fd);
  return kind && !is_tracked(file) ? kind : std::nullopt;
}

// Asked in the file's own folder, so that a submodule or a nested repository answers for itself.
bool secret_finder::is_tracked(const archive::tree_entry& file) {
  const auto [known, is_new] = tracked_by_folder_.try_emplace(archive::parent_of(file.path));
  if (is_new) {
    const std::string listing =
        ask_git(archive::join(root_path_, known->first), {"ls-files", "-z", "--", ":(glob)*"});
    for (const auto name : split(listing, std::string_view("\0", 1))) known->second.emplace(name);
  }
  return known->second.contains(file.name);
}

}  // namespace space
