#pragma once

#include <vector>

#include "runtime/os/fd.hpp"

namespace space::docker {

/// The folder through which a node meets its containers. Any thread may call.
///
///     node           a random name for this node, which marks what it has in the engine
///     engine         the name of the volume by which it knows its engine again
///     space-guest    copies, as of this spaced's start
///     space-files
///     ID/            what that container sees, read-only, as /dev/.space
///     ID.sock        where its guest listens, which no container sees
class doorways {
 public:
  /// Makes it for `user`, who may then be unable to read `programs`.
  static result<doorways> open(const std::string& path, const std::string& programs, uid_t user);

  const std::string& node() const { return node_; }
  std::string path_of(const std::string& id) const { return concat(path_, '/', id); }

  /// Empty until one is kept.
  result<std::string> engine_mark() const;
  result<> keep_engine_mark(const std::string& mark) const;

  /// Makes ID/ anew, with `program` and a door.sock, on which the result listens.
  result<os::unique_fd> prepare(const std::string& id, const char* program,
                                const std::string& machine_id = "") const;

  /// Waits for the container's first process, and closes the door behind it.
  result<os::unique_fd> admit(const std::string& id, const os::unique_fd& door) const;

  result<os::unique_fd> listen_for_guest(const std::string& id) const;
  result<os::unique_fd> connect_to_guest(const std::string& id) const;

  void remove(const std::string& id) const;
  result<std::vector<std::string>> list() const;

 private:
  /// A socket's path must be short.
  std::string short_path(const std::string& name) const {
    return concat("/proc/self/fd/", folder_.get(), '/', name);
  }

  std::string path_;
  std::string node_;
  os::unique_fd folder_;
};

}  // namespace space::docker
