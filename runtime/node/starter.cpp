#include "runtime/node/starter.hpp"

#include <future>

#include "runtime/node/guest_call.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/startup.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space {

using shared_sandbox = std::shared_ptr<fresh_sandbox>;

starter::starter(services& host)
    : host_(host), bases_([&backends = host.backends](const std::string& base) {
        return backends.named("native").delete_snapshot(base);
      }) {}

void starter::learn(const pb::Template& info) {
  const std::lock_guard lock(mutex_);
  if (info.has_startup()) with_startup_[info.digest()] = info;
}

pb::Template starter::startup_of(const std::string& digest) const {
  const std::lock_guard lock(mutex_);
  const auto found = with_startup_.find(digest);
  return found == with_startup_.end() ? pb::Template() : found->second;
}

result<shared_sandbox> starter::launch(const std::string& backend, sandbox_plan plan) {
  host_.await_room();
  plan.id = new_sandbox_id(backend);
  auto channel = host_.backends.named(backend).start(plan);
  if (!channel) {
    if (plan.has_files) host_.destroy_soon(plan.id);
    return within(channel.error(), "start a sandbox");
  }
  auto fresh = std::make_shared<fresh_sandbox>(host_, plan.id, std::move(*channel));
  fresh->cloned_from = plan.cloned_from;
  return fresh;
}

result<shared_sandbox> starter::launch_and_ready(const std::string& backend,
                                                 const sandbox_plan& plan) {
  shared_sandbox fresh = SPACE_TRY(launch(backend, plan));
  const pb::Template info = startup_of(plan.template_digest);
  if (!info.has_startup()) return fresh;
  SPACE_TRY(run_startup(std::move(fresh->channel), info));
  fresh->channel = SPACE_TRY(host_.backends.named(backend).connect(fresh->id));
  return fresh;
}

result<shared_sandbox> starter::from_template(const std::string& backend, sandbox_plan plan) {
  const bool is_slow = has_own_kernel(backend) || has_startup(plan.template_digest);
  if (!is_slow || !host_.probes->saves_processes(backend)) return launch_and_ready(backend, plan);
  shared_sandbox fresh;
  const auto make = [&](const std::string& base) { return make_base(backend, plan, base); };
  const auto use = [&](const std::string& base) {
    plan.cloned_from = plan.processes_from = base;
    plan.has_files = true;
    return launch(backend, plan).map([&](shared_sandbox made) { fresh = std::move(made); });
  };
  SPACE_TRY(
      bases_.with(plan.template_digest, backend + plan.limits.SerializeAsString(), make, use));
  return fresh;
}

result<> starter::rehearse(fresh_sandbox& sandbox) {
  pb::GuestRequest request;
  request.mutable_exec()->add_argv("true");
  request.mutable_exec()->set_no_input(true);
  for (int round = 0; round < 2; ++round) {
    SPACE_TRY(guest_call(std::move(sandbox.channel)).ask(request, host_.settings.machine_patience));
    sandbox.channel = SPACE_TRY(host_.backends.of(sandbox.id).connect(sandbox.id));
  }
  return {};
}

result<> starter::make_base(const std::string& backend, const sandbox_plan& plan,
                            const std::string& snapshot) {
  const shared_sandbox model = SPACE_TRY(launch_and_ready(backend, plan));
  model->channel.reset();
  const auto taken = host_.backends.named(backend).snapshot(
      model->id, {snapshot, snapshot_mode::processes_and_halt});
  if (!taken) return within(taken.error(), "save the template's running processes");
  return {};
}

result<shared_sandbox> starter::from_snapshot(const std::string& backend,
                                              const pb::SnapshotRecord& snapshot, bool files_only,
                                              sandbox_plan plan, shared_sandbox warm) {
  const bool has_processes = snapshot.info().has_processes() && !files_only;
  if (backend != backend_of(snapshot.sandbox())) {
    if (!has_processes) return move_files(backend, snapshot, plan);
    return fail(
        code::WRONG_STATE,
        "running processes cannot move to another backend; give --files-only to leave them out");
  }
  plan.cloned_from = snapshot.info().id();
  if (has_processes) plan.processes_from = plan.cloned_from;
  if (warm) {
    plan.id = warm->id;
    if (warm->cloned_from == plan.cloned_from) plan.cloned_from.clear();
    if (!plan.cloned_from.empty() || !plan.machine_id.empty())
      SPACE_TRY(host_.backends.named(backend).refit(plan));
    return warm;
  }
  auto fresh = launch(backend, plan);
  if (!fresh && has_processes)
    fresh.error().message += "; with --files-only, the files open without their processes";
  return fresh;
}

// As a layer, which the new sandbox's own guest applies.
result<shared_sandbox> starter::move_files(const std::string& backend,
                                           const pb::SnapshotRecord& snapshot, sandbox_plan plan) {
  constexpr auto patience = std::chrono::minutes(4);
  plan.has_files = false;
  shared_sandbox fresh = SPACE_TRY(launch(backend, plan));
  os::socket_pair layer = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
  auto reading = std::async(std::launch::async, [&, output = std::move(layer.theirs)] {
    pb::ReadFiles order;
    order.set_form(pb::ReadSnapshot::LAYER);
    order.set_template_digest(plan.template_digest);
    result<> read =
        host_.backends.of(snapshot.sandbox()).read(snapshot.info().id(), order, output.get());
    ::shutdown(output.get(), SHUT_WR);
    return read;
  });
  pb::GuestRequest request;
  request.mutable_exec()->mutable_transfer()->add_arguments("layer");
  const auto applied =
      guest_call(std::move(fresh->channel)).ask(request, patience, layer.ours.get());
  layer.ours.reset();
  const result<> read = reading.get();
  if (SPACE_TRY(applied).reply.exit().status() != 0)
    return fail(code::INTERNAL, "move the files: ", printable(trim(applied->output)),
                read ? "" : "; " + read.error().message);
  SPACE_TRY(read);
  fresh->channel = SPACE_TRY(host_.backends.named(backend).connect(fresh->id));
  return fresh;
}

}  // namespace space
