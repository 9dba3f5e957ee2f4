// A microVM's files. The host makes them, and never mounts or parses them.
#pragma once

#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// In a machine's volume. Part of the stored format.
namespace machine_file {
constexpr const char* disk = "disk";      // btrfs: a pool with one volume.
constexpr const char* memory = "memory";  // RAM, and the VMM's own state, when it was last saved.
constexpr const char* state = "state";
constexpr const char* shape = "shape";         // A MachineShape.
constexpr const char* second_disk = "second";  // Empty, but for a reader.
}  // namespace machine_file

/// The template as a read-only EROFS image, which is made on first use. Returns its path.
result<std::string> template_disk(const host& here, const std::string& digest);

/// Makes the files that the request asks for.
result<> prepare_machine_volume(const host& here, const std::string& id,
                                const pb::StartMachine& request);

/// Writes the pages that a stopped VMM has changed in its private mapping of `memory` to that file.
result<> write_back_memory(const host& here, const std::string& id, pid_t vmm);

}  // namespace space::launcher
