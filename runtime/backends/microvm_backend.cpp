#include "runtime/backends/microvm_backend.hpp"

#include <bit>

#include "messages/machine_contract.hpp"
#include "runtime/backends/backend_set.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;

/// The limit is a quota within. btrfs needs room beyond it, and the file is sparse.
uint64_t disk_size_for(const pb::Limits& limits) {
  return (limits.disk_bytes() / 4 * 5 + gibibyte) / mebibyte * mebibyte;
}

/// What holds even if the machine's kernel is taken over.
pb::Limits limits_of_vmm(const pb::MachineShape& shape, const pb::Limits& of_sandbox) {
  constexpr uint64_t own_memory = 384 * mebibyte;
  constexpr uint32_t own_millicpus = 500;
  constexpr uint32_t threads = 512;
  pb::Limits limits;
  limits.set_memory_bytes(shape.memory_bytes() + own_memory);
  limits.set_processes(threads);
  if (of_sandbox.millicpus() > 0) limits.set_millicpus(of_sandbox.millicpus() + own_millicpus);
  return limits;
}

pb::MachineRequest freezing(bool frozen) {
  pb::MachineRequest request;
  request.set_freeze(frozen);
  return request;
}

pb::MachineRequest telling_the_time() {
  pb::MachineRequest request;
  request.set_set_clock(unix_ms_now());
  return request;
}

pb::MachineRequest syncing() {
  pb::MachineRequest request;
  request.mutable_sync();
  return request;
}

bool has_ended(const error& cause) { return cause.code == code::SANDBOX_LOST; }

/// The VMMs and mkfs tell of a full pool only in words, and mkfs calls it an I/O error.
error with_advice_on_room(error cause) {
  const auto says = [&](const char* words) {
    return cause.message.find(words) != std::string::npos;
  };
  if (says("storage.headroom") || !(says("No space left") || says("mkfs.btrfs failed")))
    return cause;
  return {code::LIMIT,
          cause.message +
              "; the pool seems full, and a machine takes much room at once: set storage.headroom "
              "in the node's config to 1G or more, or free some of the host's disk"};
}

}  // namespace

// ---- Starting ----

// Few sizes, so that sessions share warm machines.
pb::Limits microvm_backend::limits_to_start(const pb::Limits& wanted,
                                            const pb::Limits& usual) const {
  constexpr uint64_t least_memory = 512 * mebibyte;
  pb::Limits limits = usual;
  limits.set_memory_bytes(
      std::min(usual.memory_bytes(), std::bit_ceil(std::max(wanted.memory_bytes(), least_memory))));
  limits.set_disk_bytes(std::max(usual.disk_bytes(), wanted.disk_bytes()));
  return limits;
}

pb::MachineShape microvm_backend::shape_for(const pb::Limits& limits) const {
  constexpr uint64_t granule = 2 * mebibyte;
  constexpr uint64_t bytes_per_overhead_byte = 32;  // Twice the kernel's records of its pages.
  const uint64_t usable = std::max(limits.memory_bytes(),
                                   limits_to_start(limits, settings_.usual_limits).memory_bytes());
  pb::MachineShape shape;
  shape.set_memory_bytes(
      (usable + usable / bytes_per_overhead_byte + machine_contract::reserved_memory_bytes) /
      granule * granule);
  shape.set_cpus(settings_.cpus);
  shape.set_is_emulated(settings_.is_emulated);
  return shape;
}

result<os::unique_fd> microvm_backend::start(const sandbox_plan& plan) {
  auto channel =
      launch(plan).and_then([&] { return wake(plan); }).and_then([&] { return connect(plan.id); });
  if (channel) return channel;
  failure explained = with_last_words(plan.id, channel.error());
  hang_up(plan.id, true);
  std::ignore = plan.has_files ? outer_.stop(plan.id) : outer_.destroy(plan.id);
  return explained;
}

failure microvm_backend::with_last_words(const std::string& id, error cause) const {
  const auto console = find(id).console;
  if (const std::string said = console ? console->read() : "";
      cause.message.find(said) == std::string::npos)
    cause.message += concat(" (", said, ')');
  if (cause.code == code::INTERRUPTED) cause.code = code::INTERNAL;  // Or the client would retry.
  return failure(with_advice_on_room(std::move(cause)));
}

result<> microvm_backend::launch(sandbox_plan plan, const std::string& second_disk) {
  // Saved memory fits only that very disk, and an earlier attempt may have written to this one.
  if (!plan.processes_from.empty() && plan.cloned_from.empty()) {
    SPACE_TRY(outer_.destroy(plan.id));
    plan.cloned_from = plan.processes_from;
  }
  if (!plan.cloned_from.empty()) SPACE_TRY(outer_.clone(plan.cloned_from, plan.id));
  pb::StartMachine order;
  if (!plan.processes_from.empty()) {
    order.set_shared_memory(subvolume_of(plan.processes_from));
    return start_vmm(plan, SPACE_TRY(shape_of(plan.id)), order);
  }
  *order.mutable_boots_as() = shape_for(plan.limits);
  if (!plan.has_files) order.set_new_disk_bytes(disk_size_for(plan.limits));
  order.set_second_disk(subvolume_of(second_disk));
  const auto make = [&](const std::string& blank) { return make_blank(plan, blank); };
  const auto use = [&](const std::string& blank) {
    order.set_shared_memory(subvolume_of(blank));
    return start_vmm(plan, order.boots_as(), order).and_then([&] {
      return link_to(plan.id).map([](const auto&) {});
    });
  };
  return blanks_.with(plan.template_digest, order.boots_as().SerializeAsString(), make, use);
}

result<> microvm_backend::make_blank(sandbox_plan plan, const std::string& snapshot) {
  plan.id = new_sandbox_id(settings_.name);
  pb::StartMachine order;
  *order.mutable_boots_as() = shape_for(plan.limits);
  order.set_new_disk_bytes(gibibyte);
  result<> made = start_vmm(plan, order.boots_as(), order)
                      .and_then([&] { return call(plan.id, telling_the_time()); })
                      .and_then([&](const auto&) {
                        return save(plan.id, {snapshot, snapshot_mode::processes_and_halt});
                      });
  if (!made) made = within(with_last_words(plan.id, made.error()).value(), "boot a machine");
  std::ignore = destroy(plan.id);
  return made;
}

result<> microvm_backend::start_vmm(const sandbox_plan& plan, const pb::MachineShape& shape,
                                    const pb::StartMachine& files) {
  const machine_plan wanted{shape, !files.shared_memory().empty()};
  pb::LauncherRequest request;
  pb::StartMachine& order = *request.mutable_start_machine() = files;
  order.set_is_firecracker(settings_.name == "firecracker");
  for (std::string& word : vmm_->arguments(wanted)) order.add_arguments(std::move(word));
  order.set_template_digest(stored_name_of(plan.template_digest));
  *order.mutable_limits() = limits_of_vmm(shape, plan.limits);

  os::pipe_ends console = SPACE_TRY(os::make_pipe());
  for (const int end : {console.read.get(), console.write.get()})
    SPACE_TRY(os::set_nonblocking(end));
  hang_up(plan.id, true);
  {
    const std::lock_guard lock(mutex_);
    machines_[plan.id] = {nullptr, std::make_shared<console_tail>(std::move(console.read)), true};
  }
  SPACE_TRY(outer_.call(plan.id, request, console.write.get()));
  return vmm_->start(door_to(plan.id), wanted);
}

result<pb::MachineShape> microvm_backend::shape_of(const std::string& id) {
  pb::LauncherRequest request;
  request.mutable_read_machine_shape();
  return SPACE_TRY(outer_.call(id, request)).reply.shape();
}

result<> microvm_backend::wake(const sandbox_plan& plan) {
  pb::MachineRequest request;
  pb::WakeMachine& order = *request.mutable_wake();
  order.set_entropy(random_hex(128));
  *order.mutable_limits() = plan.limits;
  order.set_machine_id(plan.machine_id);
  SPACE_TRY(call(plan.id, request));
  SPACE_TRY(link_to(plan.id))->open(telling_the_time());  // The first was slow to arrive.
  return {};
}

// ---- The way in ----

vmm_door microvm_backend::door_to(const std::string& id) const {
  const auto connect = [this, id](pb::MachineSocket which) -> result<os::unique_fd> {
    pb::LauncherRequest request;
    request.set_connect_machine(which);
    os::unique_fd socket = SPACE_TRY(outer_.call(id, request)).socket;
    SPACE_TRY(os::set_nonblocking(socket.get()));
    return socket;
  };
  const auto write_back = [this, id] {
    pb::LauncherRequest request;
    request.mutable_save_machine_memory();
    return outer_.call(id, request).map([](const auto&) {});
  };
  return {connect, write_back, settings_.patience};
}

microvm_backend::machine microvm_backend::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = machines_.find(id);
  return found == machines_.end() ? machine() : found->second;
}

// A sandbox's owner does one thing at a time, so no two connect at once.
result<std::shared_ptr<machine_link>> microvm_backend::link_to(const std::string& id) {
  const machine known = find(id);
  if (known.link) {
    if (const auto problem = known.link->problem()) return failure(*problem);
    return known.link;
  }
  const vmm_door door = door_to(id);
  const result<> running = !known.is_running.has_value() ? vmm_->adopt(door)
                           : *known.is_running           ? result<>()
                                                         : vmm_->resume(door);
  auto channel = running.and_then([&] { return vmm_->connect(door); });
  // Our own trouble, such as a lack of descriptors, is no reason to give the machine up.
  if (!channel && !has_ended(channel.error()) && channel.error().code != code::INTERRUPTED)
    return failure(channel.error());
  if (!channel)
    return fail(code::SANDBOX_LOST,
                has_ended(channel.error()) ? "" : "reach its machine: ", channel.error().message);
  // QEMU stops a machine whose write finds the pool full, until it is told to try again. We stop
  // one only after hanging up on it.
  const auto is_fenced_or_else_resume = [this, briefly = vmm_door{door.connect, {}, 1s}] {
    if (outer_.is_fenced()) return true;
    std::ignore = vmm_->resume(briefly);
    return false;
  };
  auto made = std::make_shared<machine_link>(std::move(*channel), known.console,
                                             2 * settings_.patience, is_fenced_or_else_resume);
  made->open(telling_the_time());  // It stood still while the machine did.
  const std::lock_guard lock(mutex_);
  machines_[id] = {made, known.console, true};
  return made;
}

result<pb::MachineReply> microvm_backend::call(const std::string& id,
                                               const pb::MachineRequest& request) {
  return SPACE_TRY(link_to(id))->call(request);
}

void microvm_backend::hang_up(const std::string& id, bool for_good) {
  std::shared_ptr<machine_link> ending;  // Joined without the lock.
  const std::lock_guard lock(mutex_);
  if (const auto found = machines_.find(id); found != machines_.end()) {
    ending = std::move(found->second.link);
    found->second.is_running = false;
    if (for_good) machines_.erase(found);
  }
}

result<os::unique_fd> microvm_backend::connect(const std::string& id) {
  os::socket_pair ends = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
  pb::MachineRequest request;
  request.mutable_connect();
  SPACE_TRY(link_to(id))->open(request, std::move(ends.theirs));
  return std::move(ends.ours);
}

os::unique_fd microvm_backend::fetch_socket(const std::string& id, uint64_t cookie) {
  const auto link = find(id).link;
  auto ends = os::make_tcp_pair();
  if (!link || !ends) return {};
  pb::MachineRequest request;
  request.set_take_socket(cookie);
  link->open(request, std::move(ends->theirs));
  return std::move(ends->ours);
}

// ---- While it runs ----

result<> microvm_backend::set_limits(const std::string& id, const pb::Limits& limits) {
  pb::MachineRequest request;
  *request.mutable_set_limits() = limits;
  SPACE_TRY(call(id, request));
  if (limits.millicpus() == 0) return {};
  return outer_.set_limits(id, limits_of_vmm(SPACE_TRY(shape_of(id)), limits));
}

result<> microvm_backend::freeze(const std::string& id, bool frozen) {
  SPACE_TRY(call(id, freezing(frozen)));
  // What only the guest has cached would end with the VMM. It is frozen even if this fails.
  if (frozen) std::ignore = call(id, syncing());
  return {};
}

result<pb::Activity> microvm_backend::find_activity(const std::string& id) {
  pb::MachineRequest request;
  request.mutable_find_activity();
  return SPACE_TRY(call(id, request)).activity();
}

result<pb::FileSurvey> microvm_backend::survey(const std::string& id, uint64_t generation) {
  pb::MachineRequest request;
  request.set_survey(generation);
  const auto reply = call(id, request);
  if (!reply && !has_ended(reply.error())) return failure(reply.error());
  // The disk that counts is the volume's, with what its snapshots hold.
  pb::FileSurvey found = SPACE_TRY(outer_.survey(id, 0));
  found.set_changed(!reply || reply->survey().changed());
  return found;
}

pb::Usage microvm_backend::usage_of(const std::string& id) const {
  const auto link = find(id).link;
  return link ? link->usage() : pb::Usage();
}

// The node's memory is used by the VMM, whatever its machine says.
pb::Usage microvm_backend::measure(const std::string& id) const {
  pb::Usage usage = usage_of(id);
  usage.set_memory_bytes(outer_.measure(id).memory_bytes());
  return usage;
}

std::string microvm_backend::why_lost(const std::string& id) {
  const auto link = find(id).link;
  return link ? link->problem().value_or(error()).message : "";
}

std::string microvm_backend::describe() {
  return concat(settings_.name, settings_.is_emulated ? ", emulated" : ", with KVM");
}

result<> microvm_backend::stop(const std::string& id) {
  constexpr auto patience = 30s;
  if (const auto link = find(id).link) link->open(syncing()).wait_for(patience);
  hang_up(id, true);
  return outer_.stop(id);
}

result<> microvm_backend::destroy(const std::string& id) {
  hang_up(id, true);
  return outer_.destroy(id);
}

// ---- Snapshots ----

result<> microvm_backend::save(const std::string& id, const snapshot_plan& plan) {
  if (saves_processes(plan.mode)) {
    hang_up(id, false);
    SPACE_TRY(vmm_->save(door_to(id)).map_error(with_advice_on_room));
  }
  return outer_.snapshot(id, {plan.snapshot}).map([](const auto&) {});
}

// The volume has the saved processes of a machine that does not run.
result<pb::SnapshotFacts> microvm_backend::snapshot(const std::string& id,
                                                    const snapshot_plan& plan) {
  if (!plan.processes_of.empty()) {  // A wake that failed may have changed it.
    SPACE_TRY(destroy(id));
    SPACE_TRY(outer_.clone(plan.processes_of, id));
  }
  const auto frozen = call(id, freezing(true));
  // Then nobody can tell its generation.
  if (!frozen && has_ended(frozen.error()) && !saves_processes(plan.mode))
    return save(id, plan).map([] { return pb::SnapshotFacts(); });
  const bool was_frozen = SPACE_TRY(frozen).was_frozen();
  auto taken = call(id, syncing()).and_then([&](const pb::MachineReply& synced) {
    return save(id, plan).map([&] { return synced.facts(); });
  });
  if (taken && plan.mode == snapshot_mode::processes_and_halt) return taken;
  SPACE_TRY(call(id, freezing(was_frozen)));
  return taken;
}

result<> microvm_backend::delete_template(const std::string& digest) {
  blanks_.forget(digest);
  return {};
}

// By a machine of its own, on copies of the disks.
result<> microvm_backend::read(const std::string& snapshot, pb::ReadFiles request, int output) {
  if (request.form() == pb::ReadSnapshot::TEMPLATE) return outer_.read("", request, output);
  sandbox_plan plan{new_sandbox_id(settings_.name), request.template_digest(),
                    settings_.usual_limits};
  plan.has_files = true;
  plan.cloned_from = snapshot;
  result<> done = [&]() -> result<> {
    SPACE_TRY(launch(plan, request.since()));
    ::shutdown(output, SHUT_RD);
    pb::MachineRequest order;
    *order.mutable_read_files() = request;
    auto tunnel = SPACE_TRY(link_to(plan.id))
                      ->open(order, SPACE_FD(::fcntl(output, F_DUPFD_CLOEXEC, 0), "copy a socket"));
    // The machine may say nothing for as long as its client waits.
    for (pollfd left{output, 0, 0}; tunnel.wait_for(1s) != std::future_status::ready;) {
      if (::poll(&left, 1, 0) == 1 &&
          tunnel.wait_for(settings_.patience) != std::future_status::ready)
        return fail(code::INTERNAL, "the reader has gone");
    }
    SPACE_TRY(tunnel.get());
    order.mutable_await_reader();
    return call(plan.id, order).map([](const auto&) {});
  }();
  if (!done && has_ended(done.error())) done = with_last_words(plan.id, done.error());
  std::ignore = destroy(plan.id);
  return done;
}

}  // namespace space
