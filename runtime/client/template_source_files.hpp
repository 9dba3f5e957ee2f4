// Random access to the files of an image, in a folder or inside a tar archive.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/archive/stream.hpp"
#include "runtime/os/fd.hpp"

namespace space {

struct image_file {
  std::shared_ptr<os::unique_fd> holder;
  uint64_t offset = 0;
  uint64_t size = 0;
  std::function<archive::source()> fetch;  // In place of a holder, for a file on another host.

  /// Files of one archive share a descriptor, so read one at a time.
  result<archive::source> read() const;
};

class image_files {
 public:
  static image_files in_folder(os::unique_fd folder);

  /// `file` is a regular file that holds an uncompressed tar.
  static result<image_files> in_tar(os::unique_fd file);

  result<image_file> open(const std::string& name) const;

 private:
  struct member {
    uint64_t offset = 0;
    uint64_t size = 0;
    std::string link;  // The member that it stands for, if it is a link.
  };

  std::shared_ptr<os::unique_fd> holder_;
  bool is_folder_ = false;
  std::map<std::string, member> members_;
};

}  // namespace space
