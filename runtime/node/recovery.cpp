#include "runtime/node/recovery.hpp"

namespace space {

result<recovered_state> recover(services& host) {
  recovered_state known{SPACE_TRY(host.state.sessions()), SPACE_TRY(host.state.templates())};
  std::set<std::string> sandboxes;
  std::set<std::string> digests;
  for (const pb::SessionRecord& record : known.sessions) {
    sandboxes.insert(record.sandbox());
    digests.insert(record.session().template_digest());
  }
  for (const pb::TemplateRecord& record : known.templates) digests.insert(record.info().digest());

  for (const std::string& id : SPACE_TRY(host.sandboxes.list())) {
    if (!sandboxes.contains(id)) host.destroy_soon(id);
  }
  SPACE_TRY(host.templates.remove_all_but(digests));
  return known;
}

}  // namespace space
