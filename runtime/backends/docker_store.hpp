#pragma once

#include <set>

#include "runtime/backends/backend.hpp"
#include "runtime/backends/docker_doorways.hpp"
#include "runtime/backends/docker_engine.hpp"

namespace space::docker {

/// A node's containers and images in an engine. Each image is a tag of one repository:
///
///     t-DIGEST     a template
///     snap-ID      a snapshot
///     gone-ID      removed, but a container still stands on it
///     empty        for space-files
///
/// Any thread may call, and calls block.
class store {
 public:
  store(std::string socket_path, engine::dialer dial, doorways ways)
      : api(std::move(socket_path), std::move(dial), [this] { retry_removals(); }),
        doors(std::move(ways)) {}

  static std::string tag_of_template(const std::string& digest) {
    return "t-" + stored_name_of(digest);
  }

  /// The path in the API.
  std::string container(const std::string& id) const {
    return concat("/containers/space-", doors.node(), '-', id);
  }

  /// Makes a container with no network, which sees its doorway. `more` is merged into the request.
  result<> create(const std::string& id, const std::string& tag, const json& more);

  /// If the engine is away, that fails, and is done once it is back.
  result<> remove_container(const std::string& id);

  /// For a container that is gone when `work` returns.
  result<> with_container(const std::function<result<>(const std::string& id)>& work);

  result<bool> has_image(const std::string& tag);

  /// Returns the size of what the container has written.
  result<uint64_t> commit(const std::string& id, const std::string& tag);
  result<> rename_image(const std::string& from, const std::string& to);
  result<> remove_image(const std::string& tag);

  /// `produce` writes a tar stream, on another thread.
  result<> import_image(const std::string& tag, const std::function<result<>(int socket)>& produce);

  /// Fails unless the engine is the one that this node has used before.
  result<inventory> list();

  engine api;
  const doorways doors;

 private:
  std::string repository() const { return "localhost/space-" + doors.node(); }
  std::string image(const std::string& tag) const { return concat(repository(), ':', tag); }
  result<> add_tag(const std::string& from, const std::string& to);
  result<> flatten(const std::string& tag);
  void remove_unused_images();
  void retry_removals();
  /// Returns the mark, which it leaves in the engine if this node has none yet.
  result<std::string> mark_engine();
  void flush();

  std::mutex mutex_;
  std::set<std::string> gone_;
  std::set<std::string> overdue_;  // Tags of commits that were given up, and may yet finish.

  std::mutex removing_;
  std::set<std::string> unremoved_;  // Containers.

  std::mutex learning_;
  std::string data_root_;
};

}  // namespace space::docker
