#include "runtime/node/config.hpp"

#include <toml++/toml.h>
#include <functional>
#include <map>

#include "runtime/egress/upstream_proxy.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using reader = std::function<result<>(const toml::node&)>;

result<std::string> text_in(const toml::node& value) {
  if (const auto* text = value.as_string()) return std::string(trim(text->get()));
  if (const auto* number = value.as_integer()) return concat(number->get());
  return fail(code::INVALID, "must be text in quotes");
}

reader text(std::string& into) {
  return [&into](const toml::node& value) -> result<> {
    into = SPACE_TRY(text_in(value));
    return {};
  };
}

reader flag(bool& into) {
  return [&into](const toml::node& value) -> result<> {
    if (!value.is_boolean()) return fail(code::INVALID, "must be true or false, with no quotes");
    into = value.as_boolean()->get();
    return {};
  };
}

reader one_of(std::string& into, std::string_view choices) {
  return [&into, choices](const toml::node& value) -> result<> {
    into = lower_case(SPACE_TRY(text_in(value)));
    if (std::ranges::count(split(choices, ", "), into) > 0) return {};
    return fail(code::INVALID, in_quotes(into), " is not one of ", choices);
  };
}

reader isolation_level(std::optional<isolation>& into) {
  return [&into](const toml::node& value) -> result<> {
    std::string word;
    SPACE_TRY(one_of(word, "any, native, microvm")(value));
    into = word == "any"      ? isolation::any
           : word == "native" ? isolation::native
                              : isolation::microvm;
    return {};
  };
}

using check = std::function<result<>(const std::string&)>;

template <class Parse>
check readable_by(Parse parse) {
  return [parse](const std::string& given) { return parse(given).map([](const auto&) {}); };
}

result<> is_pair(const std::string& given) {
  if (given.find('=') != std::string::npos && given[0] != '=') return {};
  return fail(code::INVALID, in_quotes(given), " is not KEY=VALUE");
}

reader checked_text(std::string& into, const check& accepts) {
  return [&into, accepts](const toml::node& value) -> result<> {
    into = SPACE_TRY(text_in(value));
    return into.empty() ? result<>() : accepts(into);
  };
}

reader list(std::vector<std::string>& into, const check& accepts = {}) {
  return [&into, accepts](const toml::node& value) -> result<> {
    if (!value.is_array()) return fail(code::INVALID, R"(must be a list such as ["a", "b"])");
    for (const toml::node& item : *value.as_array()) {
      into.push_back(SPACE_TRY(text_in(item)));
      if (accepts) SPACE_TRY(accepts(into.back()));
    }
    return {};
  };
}

reader number(uint32_t& into, uint32_t least, uint32_t most) {
  return [&into, least, most](const toml::node& value) -> result<> {
    const auto given = to_number<int64_t>(text_in(value).value_or(""));
    if (!given || *given < least || *given > most) {
      return fail(code::INVALID, "must be a whole number from ", least, " to ", most);
    }
    into = *given;
    return {};
  };
}

reader size(uint64_t& into, uint64_t least) {
  return [&into, least](const toml::node& value) -> result<> {
    into = SPACE_TRY(parse_size(SPACE_TRY(text_in(value))));
    if (into < least) return fail(code::INVALID, "must be at least ", format_size(least));
    return {};
  };
}

reader size_or_auto(uint64_t& into, uint64_t least) {
  return [&into, least](const toml::node& value) {
    return lower_case(text_in(value).value_or("")) == "auto" ? result<>()
                                                             : size(into, least)(value);
  };
}

reader duration_or_off(std::chrono::milliseconds& into) {
  return [&into](const toml::node& value) -> result<> {
    constexpr std::chrono::milliseconds least(100);
    into = SPACE_TRY(parse_duration(SPACE_TRY(text_in(value))));
    if (into.count() == 0 || into >= least) return {};
    return fail(code::INVALID, "must be 0, for off, or at least ", format_duration(least));
  };
}

reader duration(std::chrono::milliseconds& into) {
  return [&into](const toml::node& value) -> result<> {
    into = SPACE_TRY(parse_duration(SPACE_TRY(text_in(value))));
    if (into >= std::chrono::seconds(1)) return {};
    return fail(code::INVALID, "must be at least 1s");
  };
}

result<endpoint> endpoint_in(const toml::node& value) {
  const std::string given = SPACE_TRY(text_in(value));
  const size_t colon = given.rfind(':');
  const auto port = to_number<uint16_t>(given.substr(colon + 1));
  if (colon == std::string::npos || colon == 0 || !port) {
    return fail(code::INVALID, in_quotes(given), " is not HOST:PORT");
  }
  const std::string host = lower_case(given.substr(0, colon));
  return endpoint{host == "localhost" ? "127.0.0.1" : host, *port};
}

reader address(endpoint& into) {
  return [&into](const toml::node& value) -> result<> {
    into = SPACE_TRY(endpoint_in(value));
    return {};
  };
}

reader address_or_off(std::optional<endpoint>& into) {
  return [&into](const toml::node& value) -> result<> {
    into.reset();
    if (!SPACE_TRY(text_in(value)).empty()) into = SPACE_TRY(endpoint_in(value));
    return {};
  };
}

using reader_table = std::map<std::string, reader>;

reader_table readers_for(policy_settings& into) {
  return {{"allow", list(into.allow, readable_by(egress::parse_rule))},
          {"tenants", list(into.tenants)},
          {"templates", list(into.templates)},
          {"labels", list(into.labels, is_pair)},
          {"purposes", list(into.purposes)}};
}

reader_table readers_for(tenant_settings& into) {
  return {{"private_networks", list(into.private_networks, readable_by(egress::parse_network))},
          {"sessions", number(into.sessions, 1, 1'000'000)},
          {"snapshots", number(into.snapshots, 1, 1'000'000)},
          {"templates", number(into.templates, 1, 1'000'000)},
          {"cpus", number(into.cpus, 1, 4096)},
          {"memory", size(into.memory, least_memory)},
          {"disk", size(into.disk, least_disk)},
          {"isolation", isolation_level(into.least_isolation)}};
}

reader_table readers_for(provider_settings& into) {
  return {{"client_id", text(into.client_id)},
          {"client_secret", text(into.client_secret)},
          {"authorization_url", text(into.authorization_url)},
          {"token_url", text(into.token_url)},
          {"device_url", text(into.device_url)},
          {"revocation_url", text(into.revocation_url)},
          {"issuer", text(into.issuer)},
          {"redirect_uri", text(into.redirect_uri)},
          {"parameters", list(into.parameters, is_pair)},
          {"scopes", list(into.scopes)},
          {"hosts", list(into.hosts, readable_by(egress::parse_secret_host))}};
}

reader_table readers_for(config& into) {
  constexpr uint32_t last_first_id = 0x7fff'ffff - launcher::range_count * launcher::ids_per_range;
  return {
      {"access.users", list(into.access_users)},
      {"access.group", text(into.access_group)},
      {"log.level", one_of(into.log_level, "debug, info, warning, error")},
      {"metrics.listen", address_or_off(into.metrics_listen)},
      {"admin.listen", address(into.admin_listen)},
      {"node.name", text(into.node_name)},
      {"node.isolation", isolation_level(into.least_isolation)},
      {"node.memory", size_or_auto(into.node_memory, 64 * mebibyte)},
      {"limits.memory", size_or_auto(into.memory_ceiling, least_memory)},
      {"limits.disk", size(into.disk, least_disk)},
      {"limits.processes", number(into.processes, 1, most_processes)},
      {"limits.sessions", number(into.sessions, 1, 1'000'000)},
      {"limits.template_size", size(into.template_size, mebibyte)},
      {"warm_pool.min", number(into.warm_min, 0, max_warm)},
      {"warm_pool.max", number(into.warm_max, 0, max_warm)},
      {"limits.snapshots", number(into.snapshots, 1, 1'000'000)},
      {"snapshots.interval", duration_or_off(into.snapshot_interval)},
      {"snapshots.idle", duration_or_off(into.idle_time)},
      {"storage.headroom", size(into.headroom, 256 * mebibyte)},
      {"native.first_id", number(into.first_id, 1 << 17, last_first_id)},
      {"native.cgroup", text(into.cgroup)},
      {"native.criu", text(into.criu)},
      {"microvm.image", text(into.guest_image)},
      {"microvm.firecracker", text(into.firecracker)},
      {"microvm.jailer", text(into.jailer)},
      {"microvm.emulate", flag(into.emulate)},
      {"microvm.patience", duration(into.machine_patience)},
      {"docker.socket", text(into.docker_socket)},
      {"docker.only", flag(into.only_docker)},
      {"egress.proxy", checked_text(into.proxy, readable_by(egress::parse_proxy))},
      {"egress.no_proxy", list(into.no_proxy, readable_by(egress::parse_exception))},
      {"egress.connections", number(into.connections, 1, 1'000'000)},
      {"secrets.key_file", text(into.secrets_key_file)},
      {"cluster.database", text(into.cluster.database)},
      {"cluster.bucket", text(into.cluster.bucket)},
      {"cluster.region", text(into.cluster.region)},
      {"cluster.access_key", text(into.cluster.access_key)},
      {"cluster.secret_key", text(into.cluster.secret_key)},
      {"cluster.identity", text(into.cluster.identity)},
      {"cluster.address", address(into.cluster.address)},
      {"cluster.lease", duration(into.cluster.lease)},
      {"cluster.control_only", flag(into.cluster.control_only)},
      {"audit.session_size", size(into.audit_session_size, 64 * kibibyte)},
      {"audit.size", size(into.audit_size, mebibyte)},
      {"remote.listen", address_or_off(into.remote_listen)},
      {"remote.certificate_file", text(into.remote_certificate_file)},
      {"remote.key_file", text(into.remote_key_file)},
      {"remote.names", list(into.remote_names)},
      {"e2b.listen", address_or_off(into.e2b_listen)},
      {"e2b.domain", checked_text(into.e2b_domain, readable_by(egress::parse_authority))},
      {"e2b.tls", one_of(into.e2b_tls, "auto, on, off")},
  };
}

failure unknown_key(const std::string& key, const reader_table& readers) {
  const std::string section = key.substr(0, key.find('.')) + '.';
  std::string nearby;
  std::string all;
  for (const auto& [known, unused] : readers) {
    (known.starts_with(section) ? nearby : all) += ' ' + known;
  }
  return fail(code::INVALID, "unknown key; there are:", nearby.empty() ? all : nearby);
}

struct config_file {
  const std::string& name;

  failure at(const toml::node& place, const std::string& key, const error& cause) const {
    return within(cause, name, ':', place.source().begin.line, ": ", printable(key));
  }

  result<> read(const reader_table& readers, const std::string& prefix, const std::string& key,
                const toml::node& value) const {
    const auto found = readers.find(lower_case(key));
    const result<> outcome =
        found == readers.end() ? unknown_key(key, readers) : found->second(value);
    return outcome ? outcome : at(value, prefix + key, outcome.error());
  }

  /// Tables such as [policies.NAME].
  template <class Settings>
  result<> read_named(const std::string& section, const toml::table& all,
                      std::map<std::string, Settings>& into) const {
    for (const auto& [given, contents] : all) {
      const std::string table = concat(section, '.', given.str());
      const auto [entry, is_new] = into.try_emplace(canonical_name(given.str()));
      if (!is_new) return at(contents, table, {code::INVALID, "is there twice"});
      if (!contents.is_table())
        return at(contents, table, {code::INVALID, concat("belongs in [", section, ".NAME]")});
      const reader_table readers = readers_for(entry->second);
      for (const auto& [key, value] : *contents.as_table())
        SPACE_TRY(read(readers, table + '.', std::string(key.str()), value));
    }
    return {};
  }

  result<> read_section(const std::string& section, const toml::node& contents,
                        config& into) const {
    const toml::table* table = contents.as_table();
    const reader_table readers = readers_for(into);
    if (table == nullptr) return read(readers, "", section, contents);
    if (lower_case(section) == "policies") return read_named(section, *table, into.policies);
    if (lower_case(section) == "tenants") return read_named(section, *table, into.tenants);
    if (lower_case(section) == "oauth") return read_named(section, *table, into.providers);
    for (const auto& [key, value] : *table)
      SPACE_TRY(read(readers, "", concat(section, '.', key.str()), value));
    return {};
  }
};

}  // namespace

void config::fit_to_host(uint64_t host_memory, const std::string& host_name) {
  if (node_name.empty()) node_name = printable(host_name);
  node_memory = node_memory == 0 ? host_memory : std::min(node_memory, host_memory);
  if (memory_ceiling == 0) memory_ceiling = node_memory / 2 / mebibyte * mebibyte;
}

pb::Limits config::default_limits() const {
  pb::Limits limits;
  limits.set_memory_bytes(memory_ceiling);
  limits.set_disk_bytes(disk);
  limits.set_processes(processes);
  return limits;
}

result<config> parse_config(std::string_view toml_text, const std::string& file_name) {
  toml::table document;
  try {
    document = toml::parse(toml_text, file_name);
  } catch (const toml::parse_error& problem) {
    return fail(code::INVALID, file_name, ':', problem.source().begin.line, ": ",
                problem.description());
  }
  config parsed;
  for (const auto& [section, contents] : document)
    SPACE_TRY(config_file{file_name}.read_section(std::string(section.str()), contents, parsed));
  parsed.warm_min = std::min(parsed.warm_min, parsed.warm_max);
  return parsed;
}

}  // namespace space
