#include "runtime/audit/records.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <array>

namespace space::audit {
namespace {

using texts = google::protobuf::RepeatedPtrField<std::string>;

void append_varint(std::string& output, uint64_t value) {
  std::array<uint8_t, 10> digits{};
  output.append(digits.data(), google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                                   value, digits.data()));
}

void cut(std::string* text, size_t size) { text->resize(std::min(text->size(), size)); }

/// No one item takes all the room, so that padding hides nothing that follows it.
void cut(texts* list, size_t room) {
  constexpr size_t framing = 4;
  const size_t longest = room / 2;
  int kept = 0;
  for (; kept < list->size() && room > framing; ++kept) {
    cut(list->Mutable(kept), std::min(longest, room - framing));
    room -= list->Get(kept).size() + framing;
  }
  list->DeleteSubrange(kept, list->size() - kept);
}

void cut(pb::Network* network) {
  cut(network->mutable_rules(), 5000);
  cut(network->mutable_policies(), 1000);
  cut(network->mutable_secrets(), 1000);
  cut(network->mutable_purpose(), 256);
}

void cut(pb::AuditCommand* command) {
  cut(command->mutable_argv(), command->has_transfer() ? 1000 : 15'000);
  if (command->has_transfer()) cut(command->mutable_transfer()->mutable_arguments(), 14'000);
  if (!command->has_exit()) return;
  cut(command->mutable_exit()->mutable_message(), 512);
  command->mutable_exit()->clear_denials();  // Each has a record of its own.
}

void cut(pb::Traffic* traffic) {
  for (std::string* text :
       {traffic->mutable_scheme(), traffic->mutable_host(), traffic->mutable_method(),
        traffic->mutable_address(), traffic->mutable_rule(), traffic->mutable_source(),
        traffic->mutable_purpose(), traffic->mutable_reason()}) {
    cut(text, 1000);
  }
  cut(traffic->mutable_path(), 4000);
  cut(traffic->mutable_secrets(), 4000);
}

void shorten(pb::AuditRecord& record) {
  if (record.has_command()) cut(record.mutable_command());
  if (record.has_traffic()) cut(record.mutable_traffic());
  if (record.has_lifecycle()) cut(record.mutable_lifecycle()->mutable_detail(), 1000);
  if (record.has_network()) {
    pb::ChangeNetwork& change = *record.mutable_network();
    cut(change.mutable_session(), 256);
    if (change.has_allow()) cut(change.mutable_allow());
    if (change.has_revoke()) cut(change.mutable_revoke());
  }
  while (record.session().labels_size() > 0 && record.ByteSizeLong() > max_record_bytes - 16)
    record.mutable_session()->mutable_labels()->RemoveLast();
}

}  // namespace

std::string encode(pb::AuditRecord& record) {
  if (const size_t whole = record.ByteSizeLong(); whole > max_record_bytes) {
    shorten(record);
    record.set_cut_bytes(whole - record.ByteSizeLong());
  }
  return record.SerializeAsString();
}

std::string numbered(uint64_t sequence, std::string_view record) {
  std::string whole;
  whole.reserve(record.size() + 11);
  whole += static_cast<char>(pb::AuditRecord::kSequenceFieldNumber << 3);
  append_varint(whole, sequence);
  whole += record;
  return whole;
}

void append_for_reader(std::string& output, std::string_view record, std::string_view hash) {
  pb::AuditRecord ending;
  ending.set_hash(std::string(hash));
  append_varint(output, record.size() + ending.ByteSizeLong());
  output += record;
  ending.AppendToString(&output);
}

pb::AuditRecord gap_record(pb::AuditGap::Cause cause, uint64_t records, int64_t unix_ms) {
  pb::AuditRecord record;
  record.set_unix_ms(unix_ms);
  record.mutable_gap()->set_cause(cause);
  record.mutable_gap()->set_records(records);
  return record;
}

}  // namespace space::audit
