#pragma once

#include <set>

#include "runtime/launcher/launcher.hpp"

namespace space::storage {

/// "sha256:abc" is kept in the folder "abc".
inline std::string folder_name_of(const std::string& digest) {
  return digest.substr(digest.find(':') + 1);
}

/// The files of templates, as spaced reaches them: through the launcher. Calls block.
class template_files {
 public:
  explicit template_files(launcher::handle& launcher) : launcher_(launcher) {}

  /// Reads the layers from `input` into a draft with a name of the caller's choice. The result has
  /// only the digest and the size.
  result<pb::Template> unpack(const std::string& draft, const pb::UnpackTemplate& request,
                              int input);

  result<> publish(const std::string& draft, const std::string& digest);
  result<> remove(const std::string& draft_or_digest);
  result<> remove_all_but(const std::set<std::string>& digests);

  /// Of the whole pool.
  result<pb::StorageUse> measure();

 private:
  launcher::handle& launcher_;
};

}  // namespace space::storage
