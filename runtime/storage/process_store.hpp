#pragma once

#include <functional>
#include <string>

#include "runtime/os/fd.hpp"

namespace space::storage {

/// In one call, which for a few megabytes is several times as fast as os::read_file.
result<std::string> read_program(int folder, const std::string& path);

/// The processes that snapshots hold. They are outside every volume, so they count against no
/// session's disk limit, and all who restore them share one page cache.
///
///     SNAPSHOT/        CRIU's images, the guest's program, and a manifest
///     SNAPSHOT.new/    the same until it is whole
///     guest            the last guest that was saved, to link to
///     kernel-facts     what CRIU has found out about the kernel since the launcher started
class process_store {
 public:
  static constexpr const char* guest_name = "guest";

  static result<process_store> open(int pool_root);

  /// Clears up after a crash: `delete_snapshot` is called for each that has only one of its halves.
  result<> sweep(int snapshots,
                 const std::function<result<>(const std::string&)>& delete_snapshot) const;

  result<os::unique_fd> begin_draft(const std::string& snapshot) const;
  result<> add_guest(int draft, std::string_view program) const;
  /// Gives `draft` the same files, as hard links.
  result<> share(const std::string& snapshot, int draft) const;
  /// Starts to write out what is there so far, and does not wait.
  static void start_flush(int draft);
  /// Durable when this returns.
  result<> publish(const std::string& snapshot) const;

  result<os::unique_fd> find(const std::string& snapshot) const;
  /// Of a draft too. Succeeds if there is none.
  result<> remove(const std::string& snapshot) const;

  std::string kernel_facts() const;
  void keep_kernel_facts(std::string_view facts) const;

 private:
  result<> put(const char* name, std::string_view contents, int also_in = -1) const;

  os::unique_fd folder_;
};

}  // namespace space::storage
