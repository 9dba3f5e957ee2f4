// The subcommands for a session's network: allow, revoke and port.
#include "runtime/cli/console.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/rule_words.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/port_forward.hpp"

namespace space::cli {
namespace {

exit_status change_network(const invocation& call, std::string_view examples,
                           pb::Network* (pb::ChangeNetwork::*side)()) {
  command_line line(call, "[OPTIONS] ID [RULE...]", examples);
  session_argument id(line);
  std::vector<std::string> words;
  line.more_arguments(words);
  grant_options grants(line);
  SPACE_TRY(line.parse());
  const pb::Network network = SPACE_TRY(grants.value(SPACE_TRY(rules_from(words))));
  if (network.ByteSizeLong() == 0) return line.misuse("give a rule, --policy or --secret");
  pb::ChangeNetwork request;
  request.set_session(SPACE_TRY(id.value()));
  *(request.*side)() = network;

  client node = SPACE_TRY(client::connect());
  SPACE_TRY(node.change_network(request));
  return 0;
}

}  // namespace

exit_status allow_main(const invocation& call) {
  return change_network(call,
                        "space allow dev api.example.com '*.example.org'\n"
                        "space allow dev 'GET,HEAD api.example.com/v1/*'\n"
                        "space allow dev tcp://db.example.com:5432    # Not inspected\n"
                        "space allow dev host.space.internal:11434    # The node's own loopback\n"
                        "space allow dev @web    # Ports 80 and 443 of any public address\n"
                        "space allow dev --secret API_KEY --policy packages",
                        &pb::ChangeNetwork::mutable_allow);
}

exit_status revoke_main(const invocation& call) {
  return change_network(call,
                        "space revoke dev api.example.com    # 'space inspect' lists the rules\n"
                        "space revoke dev --secret API_KEY",
                        &pb::ChangeNetwork::mutable_revoke);
}

exit_status port_main(const invocation& call) {
  command_line line(call, "ID PORT[:LOCAL]",
                    "space port dev 8000         # 127.0.0.1:8000 leads to the sandbox's 8000\n"
                    "space port dev 5432:15432\n"
                    "space port dev 8000:0       # Any free port");
  session_argument id(line);
  std::string word;
  line.argument("PORT", word, "The sandbox's port, then a colon and the local one if it differs");
  SPACE_TRY(line.parse());
  const std::string session = SPACE_TRY(id.value());
  const port_pair ports = SPACE_TRY(parse_ports(word));

  port_forward forward =
      SPACE_TRY(port_forward::open(SPACE_TRY(client::connect()), session, ports.sandbox, say));
  const result<tcp::listener> local = tcp::listen_on_loopback(ports.local);
  if (!local) {
    return fail(local.error().code, local.error().message, "; ", ports.sandbox,
                ":0 takes any free port");
  }
  if (const int status = SPACE_TRY(print(concat("127.0.0.1:", local->port, '\n')))) return status;
  SPACE_TRY(forward.serve(*local));
  say(concat("session ", session, " was removed"));
  return 0;
}

}  // namespace space::cli
