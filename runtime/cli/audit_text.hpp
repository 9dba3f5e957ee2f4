// The audit log, for people.
#pragma once

#include <string>

#include "messages/audit.pb.h"

namespace space::cli {

/// Printable, with a newline. What a sandbox chose is quoted, so it cannot pass for another field.
std::string text_line(const pb::AuditRecord& record);

/// A line for each fault, then the totals.
std::string text_lines(const pb::AuditReport& report);

}  // namespace space::cli
