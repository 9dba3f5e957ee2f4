#pragma once

#include "runtime/audit/log_file.hpp"

namespace space::audit {

/// As journal::verify, one at a time. The logs may grow and shrink meanwhile.
result<pb::AuditReport> verify_logs(log_file& file, const log_id& scope,
                                    const std::atomic<bool>& cancelled);

}  // namespace space::audit
