#pragma once

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::cli {

/// Decodes ReadSnapshot's CHANGES form, which arrives cut at any byte.
class change_reader {
 public:
  /// The changes that `piece` completes.
  result<std::vector<pb::Change>> feed(std::string_view piece);

  /// Fails if the stream ended within a change.
  result<> finish() const;

 private:
  std::string pending_;
};

}  // namespace space::cli
