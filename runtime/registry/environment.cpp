#include "runtime/registry/environment.hpp"

#include <openssl/ssl.h>

#include <cstdlib>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return std::string(trim(value == nullptr ? "" : value));
}

std::string variable_in_either_case(const std::string& name) {
  std::string value = variable(name);
  return value.empty() ? variable(lower_case(name)) : value;
}

/// Empty, as is all below it, if the variable is not set.
std::string below(const std::string& folder, std::string_view path) {
  return folder.empty() ? "" : concat(folder, '/', path);
}

std::string folder_named_by(const std::string& name, std::string_view usual) {
  std::string chosen = variable(name);
  return chosen.empty() ? below(variable("HOME"), usual) : chosen;
}

std::string docker_folder() { return folder_named_by("DOCKER_CONFIG", ".docker"); }

std::string podman_folder() {
  return below(folder_named_by("XDG_CONFIG_HOME", ".config"), "containers");
}

}  // namespace

result<std::optional<egress::upstream_proxy>> proxy_for(const url& place) {
  const std::string name = place.is_tls ? "HTTPS_PROXY" : "HTTP_PROXY";
  std::string address = variable_in_either_case(name);
  if (address.empty() || place.is_loopback()) return std::nullopt;

  egress::upstream_proxy exempt;
  const std::string list = variable_in_either_case("NO_PROXY");
  const std::string own_port = concat(':', place.port_to_dial());
  for (std::string_view entry : split(list, ", ")) {
    if (entry == "*") return std::nullopt;
    if (entry.ends_with(own_port)) entry.remove_suffix(own_port.size());
    if (auto exception = egress::parse_exception(entry)) exempt.exceptions.push_back(*exception);
  }
  if (!exempt.serves(place.host)) return std::nullopt;

  if (address.find("://") == std::string::npos) address.insert(0, "http://");
  auto proxy = egress::parse_proxy(address);
  if (!proxy) return fail(code::INVALID, name, ' ', proxy.error().message);
  return *std::move(proxy);
}

result<tls_trust> trust_for(const url& place) {
  tls_trust trust = SPACE_TRY(load_trust(""));
  const std::vector<std::string> tools{docker_folder(), podman_folder(), "/etc/docker",
                                       "/etc/containers"};
  for (const std::string& tool : tools) {
    const std::string folder = below(tool, "certs.d/" + place.authority());
    for (const std::string& name :
         os::list_folder(AT_FDCWD, folder).value_or(std::vector<std::string>())) {
      const std::string path = below(folder, name);
      if (name.ends_with(".crt") && ::SSL_CTX_load_verify_file(trust.get(), path.c_str()) != 1) {
        return fail(code::INVALID, "no certificate can be read from ", in_quotes(path));
      }
    }
  }
  return trust;
}

std::vector<std::string> login_files() {
  std::string podmans = below(variable("XDG_RUNTIME_DIR"), "containers/auth.json");
  if (podmans.empty()) podmans = concat("/run/containers/", ::getuid(), "/auth.json");
  return {variable("REGISTRY_AUTH_FILE"), below(docker_folder(), "config.json"), podmans,
          below(podman_folder(), "auth.json")};
}

}  // namespace space::registry
