#pragma once

#include <string>
#include <string_view>

namespace space {

/// No session's name starts so, which tells the two apart wherever either may be given.
constexpr std::string_view snapshot_prefix = "snap-";

/// What the launcher calls a snapshot. Empty stays empty.
inline std::string subvolume_of(const std::string& snapshot) {
  return snapshot.empty() ? "" : snapshot.substr(snapshot_prefix.size());
}

/// "sha256:abc" is kept under the name "abc".
inline std::string stored_name_of(const std::string& digest) {
  return digest.substr(digest.find(':') + 1);
}

/// A native sandbox's id has this many. Any other has one more, in front, which names its backend.
constexpr size_t sandbox_id_digits = 16;
constexpr char firecracker_digit = 'f';
constexpr char qemu_digit = 'e';
constexpr char docker_digit = 'd';

inline std::string backend_of(std::string_view sandbox) {
  if (sandbox.size() <= sandbox_id_digits) return "native";
  if (sandbox[0] == docker_digit) return "docker";
  return sandbox[0] == qemu_digit ? "qemu" : "firecracker";
}

inline bool has_own_kernel(std::string_view backend) {
  return backend == "firecracker" || backend == "qemu";
}

inline bool is_in_machine(std::string_view sandbox) { return has_own_kernel(backend_of(sandbox)); }

}  // namespace space
