#include <algorithm>

#include "runtime/cli/listing.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"
#include "runtime/client/host_checks.hpp"

namespace space::cli {
namespace {

std::string_view fix_for_unreachable(const error& cause, bool is_remote) {
  if (is_remote) {
    return "check SPACE_ADDR, SPACE_API_KEY and SPACE_CA_FILE, and remote.listen in the node's "
           "config";
  }
  if (cause.code == code::INVALID) return "set SPACE_ADDR to unix:PATH, or unset it";
  if (cause.code == code::PROTOCOL) return "install space and spaced from the same release";
  if (cause.code == code::DENIED) {
    return "have root add you to access.users in /etc/space/spaced.toml and restart spaced, or "
           "add you to the group that access.group names";
  }
  return "start spaced ('sudo systemctl start spaced', or 'sudo space-setup' the first "
         "time); if it runs with --state-dir DIR, set SPACE_ADDR=unix:DIR/space.sock";
}

pb::Diagnosis check_node() {
  const std::string address = client::default_address();
  const result<pb::Diagnosis> answer =
      client::connect(address).and_then([](client node) { return node.diagnose(); });
  pb::Diagnosis diagnosis;
  pb::Check& reached = *diagnosis.add_checks();
  reached.set_name("node");
  if (answer) {
    reached.set_detail("answers at " + address);
    diagnosis.MergeFrom(*answer);
  } else {
    reached.set_outcome(pb::Check::FAILED);
    reached.set_detail(answer.error().message);
    reached.set_fix(std::string(fix_for_unreachable(answer.error(), is_remote(address))));
  }
  return diagnosis;
}

}  // namespace

exit_status doctor_main(const invocation& call) {
  command_line line(call, "[OPTIONS]", "space doctor");
  listing output(line);
  SPACE_TRY(line.parse());

  // This host runs no sandboxes for a remote node, and an engine sees to its own needs.
  const pb::Diagnosis of_node = check_node();
  pb::Diagnosis diagnosis = is_remote(client::default_address()) || of_node.has_only_docker()
                                ? pb::Diagnosis()
                                : check_host();
  diagnosis.MergeFrom(of_node);
  const int status = SPACE_TRY(output.print_all(diagnosis.checks(), check_table));
  const auto failed =
      std::ranges::count(diagnosis.checks(), pb::Check::FAILED, &pb::Check::outcome);
  if (failed == 0) return status;
  return fail(code::UNSUPPORTED, failed, failed == 1 ? " check" : " checks", " failed");
}

}  // namespace space::cli
