#pragma once

#include <optional>

#include "messages/cluster.pb.h"
#include "runtime/store/database.hpp"

namespace space {

/// What a node must remember across a restart. Calls block, and any thread may make them.
class store {
 public:
  static result<store> open(const std::string& path);

  result<> put(const pb::SessionRecord& record);
  result<> put_all(const std::vector<pb::SessionRecord>& records);
  result<> remove_session(const std::string& id);
  result<std::optional<pb::SessionRecord>> session(const std::string& id);
  result<std::vector<pb::SessionRecord>> sessions();

  result<> put(const pb::SnapshotRecord& record);
  /// Its `children` come with their new parent.
  result<> remove_snapshot(const std::string& id,
                           const std::vector<pb::SnapshotRecord>& children = {});
  result<std::vector<pb::SnapshotRecord>> snapshots();

  result<> put(const pb::TemplateRecord& record);
  result<> remove_template(const std::string& tenant, const std::string& name);
  result<std::vector<pb::TemplateRecord>> templates();

  /// Small records that their owners encode, such as secrets. Changes are flushed at once.
  result<> put_record(std::string_view kind, std::string_view key, std::string_view record);
  result<> remove_record(std::string_view kind, std::string_view key);
  result<std::vector<std::string>> records(std::string_view kind);

  /// Makes all changes so far survive a power cut.
  result<> flush() const { return database_.flush(); }

 private:
  explicit store(database opened) : database_(std::move(opened)) {}

  result<> remove(const char* sql, std::initializer_list<std::string_view> key);

  database database_;
};

}  // namespace space
