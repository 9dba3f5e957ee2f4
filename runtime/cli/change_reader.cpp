#include "runtime/cli/change_reader.hpp"

#include <google/protobuf/io/coded_stream.h>

#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

/// Far above PATH_MAX, which does not bound how deep a tree can be.
constexpr size_t longest_change = 16 * mebibyte;

failure malformed() { return fail(code::PROTOCOL, "the node's list of changes is malformed"); }

}  // namespace

result<std::vector<pb::Change>> change_reader::feed(std::string_view piece) {
  pending_ += piece;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(pending_.data()),
                                               static_cast<int>(pending_.size()));
  std::vector<pb::Change> changes;
  int used = 0;
  int length = 0;
  std::string encoded;
  while (input.ReadVarintSizeAsInt(&length) && length <= input.BytesUntilLimit() &&
         input.ReadString(&encoded, length)) {
    if (!changes.emplace_back().ParseFromString(encoded)) return malformed();
    used = input.CurrentPosition();
  }
  pending_.erase(0, used);
  if (pending_.size() > longest_change) return malformed();
  return changes;
}

result<> change_reader::finish() const {
  if (!pending_.empty()) return malformed();
  return {};
}

}  // namespace space::cli
