#include "runtime/secrets/secret_rules.hpp"

#include <algorithm>

#include "messages/trust_contract.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/os/text.hpp"

namespace space::secrets {
namespace {

constexpr std::string_view needed_variables =
    "_ path home user logname shell pwd oldpwd term lang language tz tmpdir hostname ifs env "
    "bash_env shellopts bashopts ps1 ps2 ps4 prompt_command glibc_tunables pythonpath pythonhome "
    "node_options node_path java_home java_tool_options classpath http_proxy https_proxy all_proxy "
    "no_proxy ssl_cert_dir curl_ca_bundle git_ssl_cainfo";

bool is_needed_by_commands(const std::string& lower) {
  return lower.starts_with("ld_") || lower.starts_with("lc_") ||
         std::ranges::count(split(needed_variables, " "), lower) != 0 ||
         std::ranges::any_of(trust::variables,
                             [&](const auto& each) { return lower_case(each.first) == lower; });
}

}  // namespace

result<std::string> parse_name(std::string_view typed) {
  const std::string_view name = trim(typed);
  const std::string lower = lower_case(name);
  // Not repeated, since it may be NAME=VALUE or a value in the wrong place.
  if (name.empty() || name.size() > max_name_bytes || (name[0] >= '0' && name[0] <= '9') ||
      lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    return fail(code::INVALID, "a secret's name is that of an environment variable: 1 to ",
                max_name_bytes, " letters, digits and _, with no digit first");
  }
  if (is_needed_by_commands(lower)) {
    return fail(code::INVALID, "a secret cannot be named ", name,
                ": commands depend on that environment variable");
  }
  return std::string(name);
}

result<std::string> parse_value(std::string_view typed) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (typed.starts_with(byte_order_mark)) typed.remove_prefix(byte_order_mark.size());
  const std::string_view value = trim(typed);
  if (value.empty()) return fail(code::INVALID, "the value is empty");
  if (value.size() < min_value_bytes) {
    return fail(code::INVALID, "the value is under ", min_value_bytes,
                " bytes, too short to be scrubbed from responses");
  }
  if (value.size() > max_value_bytes)
    return fail(code::LIMIT, "the value is over ", max_value_bytes >> 10, " KiB");
  if (std::ranges::any_of(value, [](unsigned char each) { return each < ' ' || each == 0x7f; })) {
    return fail(code::INVALID,
                "the value has a line break or another control character in it, and secrets go "
                "in HTTP headers, which cannot hold one");
  }
  return std::string(value);
}

result<std::vector<std::string>> parse_hosts(const std::vector<std::string>& typed) {
  if (typed.size() > max_hosts)
    return fail(code::LIMIT, "a secret has at most ", max_hosts, " hosts");
  std::vector<std::string> hosts;
  for (const std::string& each : typed) {
    std::string host = SPACE_TRY(egress::parse_secret_host(each)).text;
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(std::move(host));
  }
  return hosts;
}

}  // namespace space::secrets
