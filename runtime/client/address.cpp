#include "runtime/client/address.hpp"

#include <cstdlib>

#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr std::string_view local_scheme = "unix:";
constexpr std::string_view remote_scheme = "tls://";

std::string trimmed_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

}  // namespace

std::string node_address::host_and_port() const {
  return concat(host.find(':') == std::string::npos ? host : concat('[', host, ']'), ':', port);
}

bool is_remote(std::string_view address) {
  return lower_case(trim(address).substr(0, remote_scheme.size())) == remote_scheme;
}

result<node_address> parse_address(std::string_view text) {
  text = trim(text);
  if (lower_case(text.substr(0, local_scheme.size())) == local_scheme) {
    return node_address{.path = std::string(text.substr(local_scheme.size()))};
  }
  if (text.find('@') != std::string_view::npos) {
    return fail(code::INVALID, "an address takes no user or key: put the key in SPACE_API_KEY");
  }
  std::string_view rest = is_remote(text) ? text.substr(remote_scheme.size()) : "";
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const size_t colon = rest.rfind(':');
  const auto port = colon == rest.npos ? std::nullopt : to_number<uint16_t>(rest.substr(colon + 1));
  std::string_view host = rest.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  if (port.value_or(0) == 0 || host.empty() ||
      host.find_first_of(has_brackets ? "/ " : "/ :[]") != host.npos) {
    return fail(code::INVALID, "the address ", in_quotes(text),
                " should be unix:PATH or tls://HOST:PORT");
  }
  return node_address{.host = lower_case(host), .port = *port};
}

credentials credentials::from_environment() {
  return {trimmed_variable("SPACE_API_KEY"), trimmed_variable("SPACE_CA_FILE")};
}

}  // namespace space
