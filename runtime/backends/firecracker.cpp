// Firecracker, driven through its HTTP API.
#include <nlohmann/json.hpp>
#include <thread>

#include "messages/machine_contract.hpp"
#include "runtime/backends/vmm.hpp"
#include "runtime/os/marks.hpp"
#include "runtime/os/poll_set.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;

/// Every request here succeeds with 204, and fails with one JSON object.
result<> call(const vmm_door& door, const char* method, const std::string& path, const json& body) {
  // The one writes a machine's memory.
  const auto patience = (path == "/snapshot/create" ? 8 : 1) * door.patience;
  const os::unique_fd api = SPACE_TRY(door.connect(pb::CONTROL));
  const std::string text = body.dump();
  SPACE_TRY(os::send_mark(
      api.get(),
      concat(method, ' ', path, " HTTP/1.1\r\nContent-Length: ", text.size(), "\r\n\r\n", text),
      patience));
  const auto head = os::skip_to_mark(api.get(), "\r\n\r\n", patience);
  if (!head) return within(head.error(), "Firecracker's ", path);
  if (head->starts_with("HTTP/1.1 204")) return {};
  return fail(code::INTERNAL, "Firecracker's ", path, ": ",
              printable(os::skip_to_mark(api.get(), "\"}", 1s).value_or(*head)));
}

/// One of the few texts in its description of itself.
result<std::string> fact_of(const vmm_door& door, const char* name) {
  const os::unique_fd api = SPACE_TRY(door.connect(pb::CONTROL));
  SPACE_TRY(os::send_mark(api.get(), "GET / HTTP/1.1\r\n\r\n", door.patience));
  const auto answer = os::skip_to_mark(api.get(), "}", door.patience);
  if (!answer) return within(answer.error(), "Firecracker's state");
  const json facts = json::parse(answer->substr(std::min(answer->find('{'), answer->size())) + '}',
                                 nullptr, false);
  return facts.contains(name) && facts[name].is_string() ? facts[name].get<std::string>() : "";
}

result<bool> is_paused(const vmm_door& door) {
  return SPACE_TRY(fact_of(door, "state")) == "Paused";
}

// Before 1.14 it refuses the balloon's settings, and before 1.16 a restore can break the vsock.
result<> check_version(const vmm_door& door) {
  const std::string version = SPACE_TRY(fact_of(door, "vmm_version"));
  std::vector<int> numbers;
  for (const std::string_view part : split(version, ".-"))
    numbers.push_back(to_number<int>(part).value_or(0));
  if (numbers >= std::vector{1, 16}) return {};
  return fail(code::UNSUPPORTED, "Firecracker ", in_quotes(version),
              " is too old; install 1.16 or later");
}

result<> boot(const vmm_door& door, const machine_plan& plan) {
  SPACE_TRY(check_version(door));
  SPACE_TRY(call(door, "PUT", "/machine-config",
                 {{"vcpu_count", plan.shape.cpus()},
                  {"mem_size_mib", plan.shape.memory_bytes() / mebibyte},
                  {"track_dirty_pages", true}}));
  SPACE_TRY(call(door, "PUT", "/boot-source",
                 {{"kernel_image_path", "/image/vmlinux"},
                  {"initrd_path", "/image/initrd"},
                  {"boot_args", concat(kernel_arguments, " reboot=k")}}));
  for (const std::string disk : {"template", "disk", "second"}) {
    SPACE_TRY(call(door, "PUT", "/drives/" + disk,
                   {{"drive_id", disk},
                    {"path_on_host", '/' + disk},
                    {"is_root_device", false},
                    {"is_read_only", disk == "template"},
                    {"cache_type", "Writeback"}}));
  }
  SPACE_TRY(call(door, "PUT", "/vsock", {{"guest_cid", 3}, {"uds_path", "/channel.sock"}}));
  SPACE_TRY(call(door, "PUT", "/balloon",
                 {{"amount_mib", 0}, {"deflate_on_oom", true}, {"free_page_reporting", true}}));
  return call(door, "PUT", "/actions", {{"action_type", "InstanceStart"}});
}

class firecracker : public vmm {
 public:
  std::vector<std::string> arguments(const machine_plan& /*plan*/) const override {
    return {"--api-sock", "/control.sock", "--level", "Error"};
  }

  result<> start(const vmm_door& door, const machine_plan& plan) const override {
    if (!plan.restores) return boot(door, plan);
    const json memory{{"backend_type", "File"}, {"backend_path", "/shared"}};
    return call(door, "PUT", "/snapshot/load",
                {{"snapshot_path", "/state"},
                 {"mem_backend", memory},
                 {"track_dirty_pages", true},
                 {"resume_vm", true}});
  }

  // Only the pages that have changed since the file was last right.
  result<> save(const vmm_door& door) const override {
    SPACE_TRY(call(door, "PATCH", "/vm", {{"state", "Paused"}}));
    return call(
        door, "PUT", "/snapshot/create",
        {{"snapshot_type", "Diff"}, {"snapshot_path", "/state"}, {"mem_file_path", "/memory"}});
  }

  // In 1.16.1, the vsock is deaf for good after a resume that does not follow a snapshot.
  result<> resume(const vmm_door& door) const override {
    if (!SPACE_TRY(is_paused(door))) return {};
    return call(door, "PATCH", "/vm", {{"state", "Resumed"}});
  }

  result<> adopt(const vmm_door& door) const override {
    if (SPACE_TRY(is_paused(door))) std::ignore = save(door);  // Even on a full disk, it will do.
    return resume(door);
  }

  // It hangs up while nothing listens, and says nothing while the driver is not yet there.
  result<channel> connect(const vmm_door& door) const override {
    for (const auto deadline = os::clock::now() + door.patience; os::clock::now() < deadline;) {
      channel made{SPACE_TRY(door.connect(pb::CHANNEL))};
      if (os::send_mark(made.data.get(), concat("CONNECT ", machine_contract::vsock_port, '\n'),
                        1s) &&
          os::skip_to_mark(made.data.get(), "\n", 5s).value_or("").starts_with("OK "))
        return made;
      std::this_thread::sleep_for(5ms);
    }
    return fail(code::INTERRUPTED, "it does not answer");
  }
};

}  // namespace

std::unique_ptr<vmm> make_firecracker() { return std::make_unique<firecracker>(); }

}  // namespace space
