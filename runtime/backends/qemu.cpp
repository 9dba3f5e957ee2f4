// QEMU's microvm, driven through QMP.
#include <nlohmann/json.hpp>
#include <thread>

#include "messages/machine_contract.hpp"
#include "runtime/backends/vmm.hpp"
#include "runtime/os/marks.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;

uint64_t ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

/// An emulated kernel must be told. It would measure this itself, and on a busy host fail and hang.
uint64_t time_stamp_khz() {
  static const uint64_t measured = [] {
    const auto began = std::chrono::steady_clock::now();
    const uint64_t first = ticks();
    std::this_thread::sleep_for(100ms);
    return (ticks() - first) * 1000 / ((std::chrono::steady_clock::now() - began) / 1us);
  }();
  return measured;
}

class monitor {
 public:
  static result<monitor> open(const vmm_door& door) {
    monitor opened;
    opened.patience_ = door.patience;
    opened.socket_ = SPACE_TRY(door.connect(pb::CONTROL));
    SPACE_TRY(opened.run("qmp_capabilities"));
    return opened;
  }

  result<> run(const char* command, const json& arguments = json::object()) const {
    const auto patience = patience_;
    constexpr int max_other_lines = 100;  // Its greeting, and events.
    SPACE_TRY(os::send_mark(socket_.get(),
                            json{{"execute", command}, {"arguments", arguments}}.dump() + '\n',
                            patience));
    for (int count = 0; count < max_other_lines; ++count) {
      const auto line = os::skip_to_mark(socket_.get(), "\r\n", patience);
      if (!line) return within(line.error(), "QEMU's ", command);
      const json answer = json::parse(*line, nullptr, false);
      if (answer.contains("return")) return {};
      if (answer.contains("error"))
        return fail(code::INTERNAL, "QEMU's ", command, ": ", printable(*line));
    }
    return fail(code::PROTOCOL, "QEMU does not answer ", command);
  }

 private:
  os::unique_fd socket_;
  std::chrono::milliseconds patience_{};
};

// RAM is a private mapping of the volume's `memory`, which the launcher brings up to date. QEMU
// itself saves only the devices, by a command that it has for Xen, which needs no Xen. That writes
// an ordinary migration stream, which the launcher hands to the next QEMU as descriptor 3.
// QEMU 7.2 opens the file of its RAM for writing, so it cannot be given `shared`.
class qemu : public vmm {
 public:
  std::vector<std::string> arguments(const machine_plan& plan) const override {
    const pb::MachineShape& shape = plan.shape;
    std::vector<std::string> all{"-nodefaults", "-no-user-config", "-no-reboot", "-S"};
    const auto add = [&all](const char* option, const auto&... value) {
      all.insert(all.end(), {option, concat(value...)});
    };
    add("-machine",
        "microvm,memory-backend=ram,rtc=on,pit=on,pic=on,acpi=on,dump-guest-core=off,mem-merge="
        "off");
    add("-machine", "suppress-vmdesc=on");
    add("-accel", shape.is_emulated() ? "tcg,tb-size=128" : "kvm");
    add("-cpu", shape.is_emulated() ? "max,-la57,-erms,-fsrm" : "host,-vmx,-svm");
    add("-smp", shape.cpus());
    add("-m", shape.memory_bytes() / mebibyte);
    add("-object",
        "memory-backend-file,id=ram,mem-path=/memory,share=off,size=", shape.memory_bytes());
    add("-global", "migration.send-configuration=off");
    add("-global", "virtio-mmio.force-legacy=off");
    add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    add("-display", "none");
    add("-serial", "stdio");
    add("-qmp", "unix:/control.sock,server=on,wait=off");
    add("-kernel", "/image/vmlinux");
    add("-initrd", "/image/initrd");
    add("-append", kernel_arguments, " reboot=t",
        shape.is_emulated() ? concat(" tsc=reliable tsc_early_khz=", time_stamp_khz()) : "");
    for (const std::string_view disk : {"template", "disk", "second"}) {
      add("-drive", "if=none,format=raw,file.locking=off,id=", disk, ",file=/", disk,
          disk == "template" ? ",readonly=on" : ",discard=unmap");
      add("-device", "virtio-blk-device,drive=", disk);
    }
    add("-device", "virtio-balloon-device,free-page-reporting=on");
    add("-device", "virtio-serial-device,max_ports=3");
    for (const auto& [name, number] : {std::pair("channel", 1), {"marks", 2}}) {
      add("-chardev", "socket,server=on,wait=off,id=", name, ",path=/", name, ".sock");
      add("-device", "virtserialport,chardev=", name, ",nr=", number);
    }
    if (plan.restores) add("-incoming", "fd:3");
    return all;
  }

  result<> start(const vmm_door& door, const machine_plan& /*plan*/) const override {
    return resume(door);
  }

  result<> save(const vmm_door& door) const override {
    const monitor control = SPACE_TRY(monitor::open(door));
    SPACE_TRY(control.run("stop"));
    SPACE_TRY(control.run("xen-save-devices-state", {{"filename", "/state"}, {"live", false}}));
    return door.write_back_memory();
  }

  result<> resume(const vmm_door& door) const override {
    return SPACE_TRY(monitor::open(door)).run("cont");
  }

  result<channel> connect(const vmm_door& door) const override {
    const auto patience = door.patience;
    channel made{SPACE_TRY(door.connect(pb::CHANNEL)), SPACE_TRY(door.connect(pb::MARKS))};
    const std::string mark = random_hex(machine_contract::mark_bytes);
    SPACE_TRY(os::send_mark(made.kept_open.get(), mark, patience));
    SPACE_TRY(os::skip_to_mark(made.data.get(), mark, patience));
    SPACE_TRY(os::send_mark(made.data.get(), mark, patience));
    return made;
  }
};

}  // namespace

std::unique_ptr<vmm> make_qemu() { return std::make_unique<qemu>(); }

}  // namespace space
