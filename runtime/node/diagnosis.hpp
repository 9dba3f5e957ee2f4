#pragma once

#include "runtime/node/services.hpp"

namespace space {

/// The node's part of `space doctor`. It really starts a sandbox and runs a command, so it blocks.
pb::Diagnosis diagnose(services& host, const std::string& tenant, bool may_share_kernel,
                       const result<pb::Template>& default_template, bool short_of_memory);

/// A remote tenant learns what works, and nothing of the host.
pb::Diagnosis as_shown_to(const std::string& tenant, pb::Diagnosis diagnosis);

}  // namespace space
