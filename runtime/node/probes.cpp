#include "runtime/node/probes.hpp"

#include "messages/guest_contract.hpp"
#include "runtime/archive/writer.hpp"
#include "runtime/node/guest_call.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using namespace std::chrono_literals;

// A record is "VERSION BOOT-ID BACKEND CAUSE", with no cause if it works.
constexpr std::string_view record_kind = "probe";
constexpr std::string_view record_version = "1";

result<> run_a_command(result<os::unique_fd> channel, std::chrono::milliseconds patience) {
  pb::GuestRequest request;
  for (const char* word : {guest_contract::path, "download", "/etc/hostname"})
    request.mutable_exec()->add_argv(word);
  const auto ran = SPACE_TRY(guest_call(SPACE_TRY(std::move(channel))).ask(request, patience));
  if (ran.reply.exit().status() == 0) return {};
  return fail(code::INTERNAL, "a command ended with status ", ran.reply.exit().status(), ' ',
              printable(ran.reply.exit().message()));
}

result<os::unique_fd> empty_root() {
  std::string tar;
  archive::writer out([&](std::string_view data) {
    tar += data;
    return result<>();
  });
  SPACE_TRY(out.add({.path = "etc", .kind = archive::entry_kind::folder, .mode = 0755}));
  SPACE_TRY(out.finish());
  return os::memory_file(tar);
}

}  // namespace

probes::probes(services& host)
    : host_(host),
      record_prefix_(concat(
          record_version, ' ',
          trim(os::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id").value_or("")), ' ')) {
  for (const char* name : backend_names) turns_[name];
  for (std::string record : host.local.records(record_kind).value_or(std::vector<std::string>())) {
    if (!record.starts_with(record_prefix_)) continue;
    record.erase(0, record_prefix_.size());
    const std::string cause = record.substr(record.find(' ') + 1);
    outcomes_[record.substr(0, record.find(' '))] =
        cause.empty() ? result<>() : fail(code::UNSUPPORTED, cause);
  }
}

std::optional<result<>> probes::known(const std::string& subject) const {
  const std::lock_guard lock(mutex_);
  const auto expiry = expiries_.find(subject);
  if (expiry != expiries_.end() && expiry->second < std::chrono::steady_clock::now())
    return std::nullopt;
  const auto found = outcomes_.find(subject);
  return found == outcomes_.end() ? std::nullopt : std::optional(found->second);
}

result<route> probes::choose(std::string_view asked, const isolation_floor& floor) const {
  return choose_backend(asked, floor, [this](const std::string& name) {
    const bool is_emulated = name == "qemu" && host_.settings.emulate;
    // An engine comes and goes, and is the last resort anyway.
    return backend_facts{host_.backends.is_offered(name),
                         name == "docker" ? std::nullopt : known(name), is_emulated};
  });
}

result<route> probes::settle(std::string_view asked, const isolation_floor& floor) {
  for (;;) {
    route chosen = SPACE_TRY(choose(asked, floor));
    if (!chosen.needs_probe) return chosen;
    std::ignore = runs_commands(chosen.backend);
  }
}

result<> probes::runs_commands(const std::string& backend, bool again) {
  return find_out(backend, backend, again, [&](const sandbox_plan& plan) {
    return run_a_command(host_.backends.named(backend).start(plan),
                         host_.settings.machine_patience);
  });
}

// The guest has listening sockets, and a child.
result<> probes::saves_processes(const std::string& backend, bool again) {
  space::backend& tried = host_.backends.named(backend);
  SPACE_TRY(tried.can_save_processes());
  if (has_own_kernel(backend)) return {};
  return find_out("processes", backend, again, [&](sandbox_plan plan) -> result<> {
    SPACE_TRY(run_a_command(tried.start(plan), host_.settings.machine_patience));
    const std::string snapshot = claim(concat(snapshot_prefix, random_hex(16)));
    const std::string copy = claim(new_sandbox_id(backend));
    const provisional made([&] {
      std::ignore = tried.destroy(copy);
      std::ignore = tried.delete_snapshot(snapshot);
    });
    if (const auto saved = tried.snapshot(plan.id, {snapshot, snapshot_mode::processes}); !saved)
      return within(saved.error(), "CRIU does not work here (config/get-criu gets one that does)");
    plan.id = copy;
    plan.has_files = true;
    plan.cloned_from = plan.processes_from = snapshot;
    const result<> restored = run_a_command(tried.start(plan), host_.settings.machine_patience);
    return restored ? restored
                    : within(restored.error(),
                             "CRIU does not work here (config/get-criu gets one that does)");
  });
}

result<> probes::find_out(const std::string& subject, const std::string& backend, bool again,
                          const trial& attempt) {
  SPACE_TRY(host_.backends.is_offered(backend));
  if (const auto found = known(subject); found && !again) return *found;
  std::unique_lock turn(turns_.at(backend), std::try_to_lock);
  if (!turn) {
    turn.lock();
    if (has_own_kernel(backend)) again = false;  // It has just been tried, and may have hung.
  }
  if (const auto found = known(subject); found && !again) return *found;
  const auto began = std::chrono::steady_clock::now();
  result<> outcome = on_empty_template(backend, attempt);
  if (!outcome)
    log::warning("a probe failed", {{"subject", subject}, {"cause", outcome.error().message}});
  // A quick failure may have passed by the next start, and costs little to meet again.
  const bool is_worth_keeping =
      outcome || std::chrono::steady_clock::now() - began >= host_.settings.machine_patience;
  if (has_own_kernel(backend) && !(backend == "qemu" && host_.settings.emulate)) {
    std::ignore = is_worth_keeping
                      ? host_.local.put_record(record_kind, subject,
                                               concat(record_prefix_, subject, ' ',
                                                      outcome ? "" : outcome.error().message))
                      : host_.local.remove_record(record_kind, subject);
  }
  const std::lock_guard lock(mutex_);
  outcomes_[subject] = outcome;
  expiries_.erase(subject);
  // A full disk or node says nothing lasting about the host.
  if (!outcome && outcome.error().code == code::LIMIT)
    expiries_[subject] = std::chrono::steady_clock::now() + 10s;
  return outcome;
}

result<> probes::on_empty_template(const std::string& backend, const trial& attempt) {
  constexpr uint64_t enough_memory = 64 * mebibyte;
  sandbox_plan plan{claim(new_sandbox_id(backend)), claim(random_hex(16)),
                    host_.settings.default_limits(), false};
  plan.limits.set_memory_bytes(enough_memory);
  if (backend == "docker") plan.limits.clear_disk_bytes();
  const provisional made([this, plan] {
    std::ignore = host_.backends.of(plan.id).destroy(plan.id);
    std::ignore = host_.backends.delete_template(plan.template_digest);
  });
  pb::UnpackTemplate order;
  order.mutable_request()->add_layers();
  order.set_max_bytes(mebibyte);
  SPACE_TRY(host_.templates.unpack(plan.template_digest, order, SPACE_TRY(empty_root()).get()));
  return attempt(plan);
}

std::string probes::claim(std::string name) {
  const std::lock_guard lock(mutex_);
  return *names_.insert(std::move(name)).first;
}

bool probes::uses(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return names_.contains(name);
}

}  // namespace space
