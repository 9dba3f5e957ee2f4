#include "runtime/cli/key_commands.hpp"

#include "runtime/cli/listing.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/rule_words.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {

result<pb::CreateKey> parse_new_key(command_line& line) {
  std::optional<std::string> name, tenant, ttl;
  line.optional_argument("NAME", name, "What 'key ls' and 'key rm' will call it");
  line.option("--tenant", "TENANT", tenant, "Whom it acts for (default: a tenant called NAME)");
  line.option("--ttl", "DURATION", ttl, "Let it expire after this long (default: never)");
  bool may_share_kernel = false;
  line.flag("--share-kernel", may_share_kernel,
            "Let its sessions run on the host's kernel, not only in microVMs");
  std::vector<std::string> rules;
  line.option("--allow", "RULE", rules,
              "With --secret and --policy: its network. It is then only for E2B's API");
  grant_options grants(line);
  SPACE_TRY(line.parse());
  pb::CreateKey request;
  for (const std::string& rule : rules) SPACE_TRY(for_option("--allow", check_whole_rule(rule)));
  *request.mutable_network() = SPACE_TRY(grants.value(rules));
  request.set_may_share_kernel(may_share_kernel);
  if (name) request.set_name(SPACE_TRY(parse_name(*name, "the key's name")));
  if (tenant) request.set_tenant(SPACE_TRY(parse_name(*tenant, "--tenant")));
  if (ttl) request.set_ttl_ms(SPACE_TRY(for_option("--ttl", parse_milliseconds(*ttl))));
  return request;
}

result<std::vector<std::string>> parse_key_names(command_line& line) {
  std::vector<std::string> words;
  line.more_arguments(words);
  SPACE_TRY(line.parse());
  std::vector<std::string> names = split_names(words);
  if (names.empty()) return line.misuse("a key's id or name is required");
  return names;
}

exit_status key_create_main(const invocation& call) {
  command_line line(call, "[OPTIONS] [NAME]",
                    "sudo space key create ci > ci.key\n"
                    "sudo space key create alice-laptop --tenant alice --ttl 720h\n"
                    "SPACE_ADDR=tls://node.example.com:7443 SPACE_API_KEY=$(cat ci.key) space ls");
  const pb::CreateKey request = SPACE_TRY(parse_new_key(line));

  client node = SPACE_TRY(client::connect());
  return print(SPACE_TRY(node.create_key(request)).key() + '\n');
}

exit_status key_ls_main(const invocation& call) {
  command_line line(call, "[OPTIONS]", "sudo space key ls");
  listing output(line);
  SPACE_TRY(line.parse());

  client node = SPACE_TRY(client::connect());
  return output.print_all(SPACE_TRY(node.keys()).keys(), key_table);
}

exit_status key_rm_main(const invocation& call) {
  command_line line(call, "ID|NAME...", "sudo space key rm ci");
  const std::vector<std::string> names = SPACE_TRY(parse_key_names(line));

  client node = SPACE_TRY(client::connect());
  return try_each(names, [&node](const std::string& name) { return node.remove_key(name); });
}

}  // namespace space::cli
