#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <map>
#include <string>

namespace space::archive {

enum class entry_kind { file, folder, symlink, hard_link, fifo, other };

struct ownership {
  uid_t user = 0;
  gid_t group = 0;
};

/// What a tar archive says of one entry. Names are raw bytes.
struct header {
  std::string path;
  entry_kind kind = entry_kind::file;
  mode_t mode = 0644;
  std::string target;  // Of a link.
  uint64_t size = 0;   // Of a file, with its holes.
  ownership owner;
  timespec modified{};
  std::map<std::string, std::string> xattrs;
};

}  // namespace space::archive
