// The output of --json. Only json.cpp sees nlohmann-json, which is slow to compile.
#pragma once

#include <string>

#include "messages/api.pb.h"

namespace space::pb {
class AuditRecord;  // NOLINT(readability-identifier-naming)
}

namespace space::cli {

/// One object and a newline, in ASCII. Bytes that are not UTF-8 become U+FFFD.
std::string json_line(const pb::Session& session);
std::string json_line(const pb::Process& process);
std::string json_line(const pb::Template& entry);
std::string json_line(const pb::Check& check);
std::string json_line(const pb::Change& change);
std::string json_line(const pb::Lifecycle& event);
std::string json_line(const pb::Secret& secret);
std::string json_line(const pb::ApiKey& key);
std::string json_line(const pb::AuditRecord& record);
std::string json_line(const pb::AuditReport& report);

/// A line a snapshot, oldest first.
std::string json_lines(const pb::SnapshotList& history);

}  // namespace space::cli
