#include "actors/admin/commands.hpp"
#include "actors/admin/node_link.hpp"
#include "actors/admin/reports.hpp"
#include "runtime/cli/key_commands.hpp"

namespace space::admin {

exit_status tenants_main(cli::command_line& line, const options& given) {
  SPACE_TRY(line.parse());
  return print(report(SPACE_TRY(SPACE_TRY(node_link::open(given)).tenants()), given.as_json));
}

exit_status key_create_main(cli::command_line& line, const options& given) {
  const pb::CreateKey request = SPACE_TRY(cli::parse_new_key(line));
  const pb::ApiKey key = SPACE_TRY(SPACE_TRY(node_link::open(given)).ask(request));
  return print(report_new_key(key, given.as_json));
}

exit_status key_ls_main(cli::command_line& line, const options& given) {
  SPACE_TRY(line.parse());
  return print(report(SPACE_TRY(SPACE_TRY(node_link::open(given)).keys()), given.as_json));
}

exit_status key_rm_main(cli::command_line& line, const options& given) {
  const word_list names = SPACE_TRY(cli::parse_key_names(line));
  const node_link link = SPACE_TRY(node_link::open(given));
  int status = 0;
  for (const std::string& name : names) {
    pb::RemoveKey request;
    request.set_key(name);
    if (const auto removed = link.ask(request); !removed) {
      remark(removed.error().message);
      status = failure_status;
    }
  }
  return status;
}

}  // namespace space::admin
