#include "runtime/registry/login.hpp"

#include <sys/mman.h>

#include "runtime/client/json_fields.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/program.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/registry/environment.hpp"

namespace space::registry {
namespace {

using found_login = result<std::optional<login>>;

/// What Docker files its logins for Docker Hub under.
constexpr const char* docker_hub_key = "https://index.docker.io/v1/";

/// Docker's keys may be URLs, whose paths mean nothing. Podman's may name a part of a registry.
std::string scope_of_key(std::string_view key) {
  const size_t mark = key.find("://");
  if (mark != key.npos) key.remove_prefix(mark + 3);
  const std::string_view host = key.substr(0, key.find('/'));
  std::string scope = concat(registry_name(host), mark == key.npos ? key.substr(host.size()) : "");
  return scope.ends_with('/') ? scope : scope + '/';
}

/// The entry with the longest key that covers the image, or null.
const json& entry_for(const json& table, const reference& image) {
  static const json none;
  if (!table.is_object()) return none;
  const std::string name = image.name() + '/';
  const json* best = &none;
  size_t longest = 0;
  for (const auto& entry : table.items()) {
    const std::string scope = scope_of_key(entry.key());
    if (scope.size() <= longest || !name.starts_with(scope)) continue;
    best = &entry.value();
    longest = scope.size();
  }
  return *best;
}

result<os::unique_fd> file_in_memory(std::string_view text) {
  os::unique_fd file = SPACE_FD(::memfd_create("login", MFD_CLOEXEC), "make a file in memory");
  SPACE_TRY(os::write_all(file.get(), text));
  SPACE_SYS(::lseek(file.get(), 0, SEEK_SET), "seek");
  return file;
}

found_login ask_helper(const std::string& helper, const reference& image) {
  if (helper.find('/') != std::string::npos) {
    return fail(code::INVALID, in_quotes(helper), " is not the name of a credential helper");
  }
  const std::string program = "docker-credential-" + helper;
  const os::unique_fd question =
      SPACE_TRY(file_in_memory(image.registry == docker_hub ? docker_hub_key : image.registry));
  const os::unique_fd output = SPACE_TRY(file_in_memory(""));
  const int status = SPACE_TRY(os::run_program({program, "get"}, {question.get(), output.get()}));
  SPACE_SYS(::lseek(output.get(), 0, SEEK_SET), "seek");
  const std::string text = SPACE_TRY(os::read_all(output.get(), mebibyte));
  if (status != 0 && text.starts_with("credentials not found")) return std::nullopt;
  // What it printed may be the login itself.
  if (status != 0) return fail(code::DENIED, program, " ended with status ", status);
  const json answer = parse_json(text);
  if (!answer.is_object()) return fail(code::PROTOCOL, program, " printed no JSON object");

  const std::string user = text_of(field(answer, "Username"));
  const std::string secret = text_of(field(answer, "Secret"));
  if (secret.empty()) return std::nullopt;
  if (user == "<token>") return login{.refresh_token = secret, .source = program};
  return login{.user_and_password = concat(user, ':', secret), .source = program};
}

found_login read_login(const json& entry, const std::string& path) {
  login stored{.refresh_token = text_of(field(entry, "identitytoken")), .source = path};
  if (const std::string encoded = text_of(field(entry, "auth")); !encoded.empty()) {
    stored.user_and_password = egress::from_base64(trim(encoded)).value_or("");
    if (stored.user_and_password.find(':') == std::string::npos) {
      return fail(code::INVALID, "its \"auth\" is not USER:PASSWORD in base64");
    }
  } else if (const std::string user = text_of(field(entry, "username")); !user.empty()) {
    stored.user_and_password = concat(user, ':', text_of(field(entry, "password")));
  }
  if (stored.user_and_password.empty() && stored.refresh_token.empty()) return std::nullopt;
  return stored;
}

found_login search_file(const std::string& path, const reference& image) {
  if (!os::exists(AT_FDCWD, path)) return std::nullopt;
  const std::string text = SPACE_TRY(os::read_file(AT_FDCWD, path));
  if (trim(text).empty()) return std::nullopt;
  const json config = parse_json(text);
  if (!config.is_object()) return fail(code::INVALID, "it is not a JSON object");

  const json& own_helper = entry_for(field(config, "credHelpers"), image);
  const std::string helper =
      text_of(own_helper.is_null() ? field(config, "credsStore") : own_helper);
  if (helper.empty()) return read_login(entry_for(field(config, "auths"), image), path);
  return ask_helper(helper, image);
}

}  // namespace

std::optional<login> find_login(const reference& image, const notifier& notify) {
  for (const std::string& path : login_files()) {
    const found_login found = search_file(path, image);
    if (!found) notify(concat("passing over the logins of ", path, ": ", found.error().message));
    if (found && *found) return *found;
  }
  return std::nullopt;
}

}  // namespace space::registry
