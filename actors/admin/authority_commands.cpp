// These work on folders, and need no node.
#include "actors/admin/commands.hpp"
#include "runtime/cluster/identity.hpp"
#include "runtime/os/text.hpp"

namespace space::admin {

exit_status cluster_init_main(cli::command_line& line, const options& /*given*/) {
  std::string folder;
  std::optional<std::string> key_file;
  line.argument("FOLDER", folder, "New or empty. Whoever has it can join the cluster");
  line.option("--key-file", "FILE", key_file,
              "The secrets.key of a single node that is to move in (default: a new key)");
  SPACE_TRY(line.parse());
  if (key_file == "") return line.misuse("--key-file is empty");
  SPACE_TRY(cluster::make_authority_folder(folder, key_file.value_or("")));
  return 0;
}

exit_status cluster_issue_main(cli::command_line& line, const options& /*given*/) {
  std::string folder, role, name, out;
  line.argument("FOLDER", folder, "From 'cluster init'");
  line.argument("ROLE", role, "node or operator. Only a node gets the key to the secrets");
  line.argument("NAME", name, "What the node or the operator is called");
  line.argument("OUT", out, "A new folder, for cluster.identity or --identity");
  SPACE_TRY(line.parse());
  role = lower_case(trim(role));
  if (role != "node" && role != "operator")
    return line.misuse(concat("expected node or operator, not ", in_quotes(role)));
  SPACE_TRY(cluster::issue_identity(folder, name, role == "node", out));
  return 0;
}

}  // namespace space::admin
