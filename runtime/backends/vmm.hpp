// What differs between the two VMMs. Paths are those of the jail: see launcher/machines.cpp.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "messages/launcher.pb.h"
#include "runtime/os/fd.hpp"

namespace space {

struct machine_plan {
  pb::MachineShape shape;
  bool restores = false;  // Then `shared` is a snapshot's file with the same contents as `memory`.
};

/// The way to one running VMM.
struct vmm_door {
  std::function<result<os::unique_fd>(pb::MachineSocket)> connect;
  std::function<result<>()> write_back_memory;
  std::chrono::milliseconds patience;  // For one answer.
};

/// Calls block, and fail if the VMM hangs.
class vmm {
 public:
  vmm() = default;
  virtual ~vmm() = default;
  vmm(const vmm&) = delete;
  vmm& operator=(const vmm&) = delete;

  virtual std::vector<std::string> arguments(const machine_plan& plan) const = 0;

  /// Boots or restores the machine in a VMM that has just started.
  virtual result<> start(const vmm_door& door, const machine_plan& plan) const = 0;

  /// Stops the machine, and brings its volume's `memory` and `state` up to date.
  virtual result<> save(const vmm_door& door) const = 0;

  /// Does nothing to one that runs.
  virtual result<> resume(const vmm_door& door) const = 0;

  /// The same for one that an earlier spaced may have left anywhere in `save`.
  virtual result<> adopt(const vmm_door& door) const { return resume(door); }

  struct channel {
    os::unique_fd data;
    os::unique_fd kept_open;
  };

  /// To space-machine, once that is ready.
  virtual result<channel> connect(const vmm_door& door) const = 0;
};

std::unique_ptr<vmm> make_firecracker();
std::unique_ptr<vmm> make_qemu();

/// For both. A panic ends the VMM.
constexpr const char* kernel_arguments =
    "console=ttyS0 loglevel=2 panic=-1 oops=panic pci=off cryptomgr.notests init_on_alloc=0 "
    "i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd";

}  // namespace space
