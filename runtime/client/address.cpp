#include "runtime/client/address.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr std::string_view local_scheme = "unix:";
constexpr std::string_view remote_scheme = "tls://";

bool has_scheme(std::string_view address, std::string_view scheme) {
  return lower_case(trim(address).substr(0, scheme.size())) == scheme;
}

std::string trimmed_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

}  // namespace

std::string node_address::host_and_port() const {
  return concat(host.find(':') == std::string::npos ? host : concat('[', host, ']'), ':', port);
}

bool is_remote(std::string_view address) {
  return std::ranges::any_of(split(address, ","),
                             [](auto each) { return has_scheme(each, remote_scheme); });
}

// A socket's path may have commas of its own.
result<std::vector<node_address>> parse_addresses(std::string_view text) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(text, ",")) {
    if (!parts.empty() && has_scheme(parts.back(), local_scheme) &&
        !has_scheme(part, local_scheme) && !has_scheme(part, remote_scheme) &&
        !trim(part).empty()) {
      parts.back() += concat(',', part);
    } else if (!trim(part).empty()) {
      parts.emplace_back(part);
    }
  }
  if (parts.empty()) parts.emplace_back(text);
  std::vector<node_address> all;
  all.reserve(parts.size());
  for (const std::string& part : parts) all.push_back(SPACE_TRY(parse_address(part)));
  return all;
}

result<node_address> parse_address(std::string_view text) {
  text = trim(text);
  if (has_scheme(text, local_scheme)) {
    return node_address{.path = std::string(text.substr(local_scheme.size()))};
  }
  if (text.find('@') != std::string_view::npos) {
    return fail(code::INVALID, "an address takes no user or key: put the key in SPACE_API_KEY");
  }
  std::string_view rest = has_scheme(text, remote_scheme) ? text.substr(remote_scheme.size()) : "";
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
