#include "runtime/backends/machine_setup.hpp"

#include <filesystem>
#include <thread>

#include "messages/machine_contract.hpp"
#include "runtime/backends/microvm_backend.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

namespace fs = std::filesystem;

/// Empty if it is not there. A name with no slash is looked for along PATH.
std::string find_program(const std::string& name) {
  const char* given = std::getenv("PATH");
  const std::string path = concat(given != nullptr ? given : "", ":/usr/local/bin:/usr/bin");
  for (const std::string_view folder : split(path, ":")) {
    std::error_code missing;
    const fs::path found = fs::canonical(fs::path(folder) / name, missing);
    if (!missing && ::access(found.c_str(), X_OK) == 0) return found;
  }
  return "";
}

result<> require(bool is_there, const std::string& otherwise) {
  return is_there ? result<>() : fail(code::UNSUPPORTED, otherwise);
}

result<> check_common(const launcher::machine_tools& tools, bool needs_kvm) {
  SPACE_TRY(require(os::exists(AT_FDCWD, tools.image + "/initrd"), "there is no guest image; run config/make-guest-image, and restart spaced"));
  SPACE_TRY(require(os::exists(AT_FDCWD, "/usr/bin/mkfs.erofs"), "it needs mkfs.erofs, from erofs-utils"));
  return require(!needs_kvm || os::exists(AT_FDCWD, "/dev/kvm"), "this host has no /dev/kvm");
}

}  // namespace

machine_setup machine_setup::find(const config& settings, const std::string& state_path) {
  machine_setup found{{find_program(settings.firecracker), find_program(settings.jailer),
                       find_program("/usr/bin/qemu-system-x86_64"), fs::weakly_canonical(settings.guest_image), state_path + "/daemon"}};
  const launcher::machine_tools& tools = found.tools;
  found.firecracker = require(!tools.firecracker.empty() && !tools.jailer.empty(), "firecracker and jailer are not on PATH, nor named in [microvm] of the node's config")
                          .and_then([&] { return check_common(tools, true); });
  found.qemu = require(!tools.qemu.empty(), "it needs qemu-system-x86_64, from qemu-system-x86")
                   .and_then([&] { return check_common(tools, !settings.emulate); });
  return found;
}

void machine_setup::add_backends(backend_set& into, native_backend& outer, const config& settings) const {
  constexpr uint32_t max_cpus = 32;  // Firecracker's.
  constexpr uint64_t granule = 2 * mebibyte;
  constexpr uint64_t bytes_per_overhead_byte = 32;  // Twice the kernel's records of its pages.
  pb::MachineShape shape;
  shape.set_cpus(std::clamp(std::thread::hardware_concurrency(), 1U, max_cpus));
  shape.set_memory_bytes((settings.memory_ceiling + settings.memory_ceiling / bytes_per_overhead_byte + machine_contract::reserved_memory_bytes) / granule * granule);
  const auto add = [&](const std::string& name, std::unique_ptr<vmm> driver, const result<>& is_usable) {
    into.add(name, std::make_unique<microvm_backend>(outer, std::move(driver), microvm_backend::settings{name, shape, settings.default_limits()}), is_usable);
  };
  add("firecracker", make_firecracker(), firecracker);
  shape.set_is_emulated(settings.emulate);
  if (settings.emulate) shape.set_cpus(1);  // More only contend in the emulator.
  add("qemu", make_qemu(), qemu);
}

}  // namespace space
