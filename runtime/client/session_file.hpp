// Takes a session's files and settings out of a node, and back in. docs/export.md has the format.
// Calls block. `source` is a session or a snapshot.
#pragma once

#include <string>

#include "runtime/client/template_source.hpp"

namespace space {

/// `file` appears whole or not at all, and only its owner can read it.
result<> export_session(client& node, const std::string& source, const std::string& file,
                        const progress& on_progress);

/// Makes a new session, which has no name if `name` is empty. A failure leaves none.
result<pb::Session> import_session(client& node, const std::string& file, const std::string& name,
                                   const std::string& backend, const progress& on_progress);

/// Makes a template of all the files, with the session's defaults.
result<pb::Template> save_template(client& node, const std::string& name, const std::string& source,
                                   const pb::Startup& startup, const progress& on_progress);

}  // namespace space
