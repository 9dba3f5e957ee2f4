#include "runtime/backends/docker_backend.hpp"

#include <nlohmann/json.hpp>
#include <thread>

#include "messages/guest_contract.hpp"
#include "runtime/backends/docker_files.hpp"
#include "runtime/launcher/diversion.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using docker::json;
using docker::number_at;
using docker::text_at;

// Before there is any workload, the guest uses the first two to divert the network and install
// its seccomp filter, and drops them for good. The rest are those of os/confinement.cpp.
constexpr std::array capabilities{"NET_ADMIN",   "SYS_ADMIN",        "CHOWN",     "DAC_OVERRIDE",
                                  "FOWNER",      "FSETID",           "KILL",      "SETGID",
                                  "SETUID",      "SETPCAP",          "SETFCAP",   "SYS_CHROOT",
                                  "AUDIT_WRITE", "NET_BIND_SERVICE", "WAKE_ALARM"};

json resources(const pb::Limits& limits) {
  constexpr uint64_t least_memory = 8 * mebibyte;  // What an engine takes, and the guest needs.
  constexpr uint32_t own_processes = 2;            // The guest and a shepherd.
  const uint64_t memory = std::max(limits.memory_bytes(), least_memory);
  return {{"Memory", memory},
          {"MemorySwap", memory},
          {"PidsLimit", limits.processes() + own_processes},
          {"CpuPeriod", limits.millicpus() == 0 ? 0 : 100'000},
          {"CpuQuota", uint64_t{limits.millicpus()} * 100}};
}

}  // namespace

docker_backend::docker_backend(std::string socket_path, docker::engine::dialer dial,
                               docker::doorways doors, backend* templates)
    : engine_(std::move(socket_path), std::move(dial), std::move(doors)),
      templates_(templates),
      confinement_(launcher::plan_confinement()) {}

// ---- Starting ----

result<os::unique_fd> docker_backend::start(const sandbox_plan& plan) {
  const bool is_new = !plan.has_files || !plan.cloned_from.empty();
  auto channel = (is_new ? create(plan) : stop(plan.id))
                     .and_then([&] { return run_guest(plan); })
                     .and_then([&] { return connect(plan.id); });
  if (!channel) std::ignore = is_new ? destroy(plan.id) : stop(plan.id);
  return channel;
}

// An engine would only warn, and go on without them.
result<> docker_backend::check_limits_work() {
  if (limits_work_) return {};
  const json about = SPACE_TRY(engine_.api.get("/info"));
  limits_work_ = number_at(about, "/MemoryLimit") != 0 && number_at(about, "/PidsLimit") != 0;
  if (limits_work_) return {};
  return fail(code::UNSUPPORTED,
              "the engine cannot limit memory and processes; a rootless one needs cgroups v2, with "
              "those controllers delegated");
}

result<> docker_backend::create(const sandbox_plan& plan) {
  SPACE_TRY(check_limits_work());
  const std::string tag = plan.cloned_from.empty()
                              ? SPACE_TRY(image_of_template(plan.template_digest))
                              : plan.cloned_from;
  const std::string doorway = engine_.doors.path_of(plan.id);
  // Podman looks for it already.
  SPACE_TRY(engine_.doors.prepare(plan.id, "space-guest", plan.machine_id));
  json host = resources(plan.limits);
  host["CapAdd"] = capabilities;
  host["ShmSize"] = host["Memory"];
  host["Binds"] = {doorway + ":/dev/.space:ro"};
  if (!plan.machine_id.empty()) host["Binds"].push_back(doorway + "/machine-id:/etc/machine-id:ro");
  if (plan.limits.disk_bytes() > 0) host["StorageOpt"]["size"] = concat(plan.limits.disk_bytes());
  result<> made = engine_.create(
      plan.id, tag, {{"Entrypoint", {guest_contract::path, "enter"}}, {"HostConfig", host}});
  if (!made && plan.limits.disk_bytes() > 0 && made.error().code == code::INTERNAL)
    return fail(code::UNSUPPORTED, "cannot limit a container's disk (", made.error().message,
                "); leave the limit out, or use another backend");
  return made;
}

result<> docker_backend::run_guest(const sandbox_plan& plan) {
  const os::unique_fd door =
      SPACE_TRY(engine_.doors.prepare(plan.id, "space-guest", plan.machine_id));
  const auto started = engine_.api.post(engine_.container(plan.id) + "/start");
  if (!started && started.error().code == code::NOT_FOUND)
    return fail(code::SANDBOX_LOST, files_are_gone);
  SPACE_TRY(started);
  const os::unique_fd guest = SPACE_TRY(engine_.doors.admit(plan.id, door));
  const os::unique_fd listener = SPACE_TRY(engine_.doors.listen_for_guest(plan.id));
  SPACE_TRY(os::send_packet(guest.get(), confinement_.routes));
  SPACE_TRY(os::send_packet(guest.get(), confinement_.rules));
  SPACE_TRY(os::send_packet(guest.get(), confinement_.filter, std::array{listener.get()}));
  const auto complaint = os::receive_packet(guest.get());
  if (!complaint) return {};
  return fail(code::UNSUPPORTED, "confine the container: ", printable(complaint->data));
}

result<os::unique_fd> docker_backend::connect(const std::string& id) {
  auto channel = engine_.doors.connect_to_guest(id);
  const int cause = channel ? 0 : channel.error().system_error;
  if (cause == ENOENT || cause == ECONNREFUSED) return fail(code::SANDBOX_LOST, why_lost(id));
  if (channel && !find(id)) SPACE_TRY(watch(id));
  return channel;
}

// The engine's own statistics take a second, and do not count kills for memory.
result<> docker_backend::watch(const std::string& id) {
  const auto pid = static_cast<pid_t>(
      number_at(SPACE_TRY(engine_.api.get(engine_.container(id) + "/json")), "/State/Pid"));
  auto cgroup = launcher::cgroup_tree::of_process(pid);
  if (!cgroup)
    return within(cgroup.error(),
                  "find the container's cgroup (spaced must see the engine's processes)");
  const std::lock_guard lock(mutex_);
  running_[id] = std::make_shared<running>(running{pid, std::move(*cgroup)});
  return {};
}

std::string docker_backend::why_lost(const std::string& id) {
  using namespace std::chrono_literals;
  // The guest's channel ends before the engine has noticed.
  const auto give_up_at = std::chrono::steady_clock::now() + 2s;
  for (;; std::this_thread::sleep_for(20ms)) {
    const auto about = engine_.api.get(engine_.container(id) + "/json");
    if (!about && about.error().code != code::NOT_FOUND) return "the Docker engine has stopped";
    const std::string status = about ? text_at(*about, "/State/Status") : "removing";
    if (status == "removing" || status == "dead") return "its container was removed from outside";
    if (status == "running" && std::chrono::steady_clock::now() < give_up_at) continue;
    if (status == "running") return "its guest has hung up";
    return concat(
        "its container has stopped, as when it is killed from outside or its engine restarts",
        number_at(*about, "/State/OOMKilled") != 0 ? "; it had run out of memory" : "");
  }
}

// ---- While it runs ----

result<> docker_backend::set_limits(const std::string& id, const pb::Limits& limits) {
  return engine_.api.post(engine_.container(id) + "/update", resources(limits))
      .map([](const auto&) {});
}

result<> docker_backend::freeze(const std::string& id, bool frozen) {
  const auto changed = engine_.api.post(engine_.container(id) + (frozen ? "/pause" : "/unpause"),
                                        docker::engine::briefly);
  if (changed) return {};
  if (changed.error().code == code::UNSUPPORTED) return failure(changed.error());
  const json about = SPACE_TRY(engine_.api.get(engine_.container(id) + "/json"));
  return text_at(about, "/State/Status") == (frozen ? "paused" : "running")
             ? result<>()
             : failure(changed.error());
}

result<> docker_backend::stop(const std::string& id) {
  {
    const std::lock_guard lock(mutex_);
    running_.erase(id);
  }
  std::ignore = engine_.api.post(engine_.container(id) + "/unpause", docker::engine::briefly);
  const auto stopped =
      engine_.api.post(engine_.container(id) + "/stop?t=0", docker::engine::briefly);
  // A guest that is dying with its engine hangs up a moment before it stops listening.
  for (int tries = 0; !stopped && engine_.doors.connect_to_guest(id); ++tries) {
    if (tries == 50) return failure(stopped.error());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return {};
}

result<> docker_backend::destroy(const std::string& id) {
  {
    const std::lock_guard lock(mutex_);
    running_.erase(id);
  }
  return engine_.remove_container(id);
}

std::shared_ptr<const docker_backend::running> docker_backend::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = running_.find(id);
  return found == running_.end() ? nullptr : found->second;
}

result<pb::Activity> docker_backend::find_activity(const std::string& id) {
  const auto found = find(id);
  return found ? found->cgroup.find_activity("", found->guest) : pb::Activity();
}

pb::Usage docker_backend::measure(const std::string& id) const {
  std::unique_lock lock(mutex_);
  const decltype(running_) chosen(id.empty() ? running_.begin() : running_.lower_bound(id),
                                  id.empty() ? running_.end() : running_.upper_bound(id));
  lock.unlock();
  pb::Usage sum;
  for (const auto& [unused, each] : chosen) {
    pb::Usage usage = each->cgroup.measure("");
    usage.set_processes(std::max(usage.processes(), 1U) - 1);  // The guest is not the workload's.
    add_usage(usage, sum);
  }
  return sum;
}

uint64_t docker_backend::cpu_time_us(const std::string& id) const {
  const auto found = find(id);
  return found ? found->cgroup.cpu_time_us("") : 0;
}

uint64_t docker_backend::oom_kills(const std::string& id) const {
  const auto found = find(id);
  return found ? found->cgroup.oom_kills("") : 0;
}

uint64_t docker_backend::peak_memory(const std::string& id) const {
  const auto found = find(id);
  return found ? found->cgroup.peak_memory("") : 0;
}

std::string docker_backend::describe() {
  const auto name = engine_.api.introduce();
  return name ? *name : name.error().message;
}

// ---- Snapshots and templates ----

result<> docker_backend::can_save_processes() const {
  return fail(code::UNSUPPORTED, "the Docker backend's snapshots hold files only");
}

result<pb::FileSurvey> docker_backend::survey(const std::string& /*id*/, uint64_t /*generation*/) {
  pb::FileSurvey unknown;
  unknown.set_changed(true);
  return unknown;
}

result<pb::SnapshotFacts> docker_backend::snapshot(const std::string& id,
                                                   const snapshot_plan& plan) {
  const auto made = engine_.commit(id, plan.snapshot);
  if (!made && made.error().code == code::NOT_FOUND)
    return fail(code::SANDBOX_LOST, files_are_gone, "; `space resume` it first");
  pb::SnapshotFacts facts;
  facts.set_disk_bytes(SPACE_TRY(made));
  facts.set_generation(std::chrono::system_clock::now().time_since_epoch().count());
  return facts;
}

result<> docker_backend::read(const std::string& snapshot, pb::ReadFiles request, int output) {
  if (request.form() == pb::ReadSnapshot::TEMPLATE && templates_ != nullptr)
    return templates_->read("", request, output);
  const std::string before = request.since().empty()
                                 ? SPACE_TRY(image_of_template(request.template_digest()))
                                 : request.since();
  return docker::compare_images(engine_, request.form() == pb::ReadSnapshot::WHOLE ? "" : before,
                                request.form() == pb::ReadSnapshot::TEMPLATE ? "" : snapshot,
                                request, output);
}

result<std::string> docker_backend::image_of_template(const std::string& digest) {
  std::string tag = docker::store::tag_of_template(digest);
  if (SPACE_TRY(engine_.has_image(tag))) return tag;
  if (templates_ == nullptr)
    return fail(code::NOT_FOUND, "the template's image is gone from the engine; import it again");
  const std::lock_guard turn(making_image_);
  if (SPACE_TRY(engine_.has_image(tag))) return tag;
  pb::ReadFiles whole;
  whole.set_form(pb::ReadSnapshot::TEMPLATE);
  whole.set_template_digest(digest);
  SPACE_TRY(
      engine_.import_image(tag, [&](int output) { return templates_->read("", whole, output); }));
  return tag;
}

result<> docker_backend::delete_template(const std::string& digest) {
  return engine_.remove_image(docker::store::tag_of_template(digest));
}

result<pb::Template> docker_backend::unpack(const std::string& draft,
                                            const pb::UnpackTemplate& request, int input) {
  return docker::unpack_image(engine_, docker::store::tag_of_template(draft), request, input);
}

result<> docker_backend::publish(const std::string& draft, const std::string& digest) {
  return engine_.rename_image(docker::store::tag_of_template(draft),
                              docker::store::tag_of_template(digest));
}

}  // namespace space
