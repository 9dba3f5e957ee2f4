#include "runtime/cli/hidden_input.hpp"
#include "runtime/cli/listing.hpp"
#include "runtime/cli/rule_words.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"

namespace space::cli {

exit_status secret_set_main(const invocation& call) {
  command_line line(
      call, "[OPTIONS] NAME",
      "space secret set API_KEY --host api.example.com    # Asks for the value\n"
      "space secret set TOKEN --host git.example.com --method GET --path '/api/*' < token.txt\n"
      "space run --secret API_KEY -- sh -c 'curl -H \"X-Key: $API_KEY\" https://api.example.com'");
  std::string name;
  std::vector<std::string> hosts, methods, paths, extra;
  std::optional<std::string> prefix;
  line.argument("NAME", name, "The variable that will hold its placeholder in a sandbox");
  line.more_arguments(extra);
  line.option("--host", "HOST", hosts, "Where it may be sent (default: as before, when replacing)");
  line.option("--method", "METHOD", methods, "Only in requests with this method");
  line.option("--path", "PATH", paths, "Only in requests for this path, in which * is any text");
  line.option("--prefix", "TEXT", prefix, "How the placeholder starts (default: as such keys do)");
  SPACE_TRY(line.parse());
  pb::SetSecret request;
  request.set_name(SPACE_TRY(parse_secret_name(name)));
  for (const std::string& rule : SPACE_TRY(compose_rules(hosts, methods, paths))) {
    request.add_hosts(rule);
  }
  // The word is not shown: it may be the value.
  if (!extra.empty()) return line.misuse("a word too many: the value comes from stdin");
  if (prefix) request.set_prefix(SPACE_TRY(parse_name(*prefix, "--prefix")));

  client node = SPACE_TRY(client::connect());
  request.set_value(SPACE_TRY(read_hidden("Value of " + request.name())));
  SPACE_TRY(node.set_secret(request));
  return 0;
}

exit_status secret_ls_main(const invocation& call) {
  command_line line(call, "[OPTIONS]", "space secret ls");
  listing output(line);
  SPACE_TRY(line.parse());

  client node = SPACE_TRY(client::connect());
  return output.print_all(SPACE_TRY(node.secrets()).secrets(), secret_table);
}

exit_status secret_rm_main(const invocation& call) {
  command_line line(call, "NAME...", "space secret rm API_KEY");
  std::vector<std::string> words;
  line.more_arguments(words);
  SPACE_TRY(line.parse());
  const std::vector<std::string> names = split_names(words);
  if (names.empty()) return line.misuse("NAME is required");

  client node = SPACE_TRY(client::connect());
  return try_each(names, [&node](const std::string& name) { return node.remove_secret(name); });
}

}  // namespace space::cli
