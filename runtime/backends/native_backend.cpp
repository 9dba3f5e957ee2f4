#include "runtime/backends/native_backend.hpp"

#include "messages/ids.hpp"
#include "runtime/launcher/id_ranges.hpp"

namespace space {
namespace {

pb::StartSandbox order_for(const sandbox_plan& plan) {
  pb::StartSandbox start;
  start.set_template_digest(stored_name_of(plan.template_digest));
  *start.mutable_limits() = plan.limits;
  start.set_durable(plan.durable);
  start.set_has_files(plan.has_files);
  start.set_machine_id(plan.machine_id);
  start.set_keeps_disk_limit(plan.keeps_disk_limit);
  start.set_processes_from(subvolume_of(plan.processes_from));
  start.set_is_fresh_clone(!plan.cloned_from.empty());
  return start;
}

}  // namespace

native_backend::native_backend(launcher::handle& launcher, const launcher::cgroup_tree& cgroups,
                               bool has_criu)
    : launcher_(launcher), cgroups_(cgroups), has_criu_(has_criu) {
  for (uint32_t range = launcher::first_sandbox_range; range < launcher::range_count; ++range) {
    free_ranges_.insert(range);
  }
}

result<uint32_t> native_backend::take_range(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (range_of_.contains(id)) return range_of_[id];
  if (free_ranges_.empty()) {
    return fail(code::LIMIT, "this node runs ", range_of_.size(),
                " sandboxes, the most that it can");
  }
  return range_of_[id] = free_ranges_.extract(free_ranges_.begin()).value();
}

void native_backend::free_range(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto held = range_of_.extract(id)) free_ranges_.insert(held.mapped());
}

result<launcher::handle::answer> native_backend::call(const std::string& id,
                                                      pb::LauncherRequest& request,
                                                      int descriptor) {
  {
    std::unique_lock lock(mutex_);
    became_idle_.wait(lock, [&] { return busy_.insert(id).second; });
  }
  request.set_subject(id);
  auto answer = [&]() -> result<launcher::handle::answer> {
    if (request.has_start()) request.mutable_start()->set_id_range(SPACE_TRY(take_range(id)));
    if (request.has_start_machine())
      request.mutable_start_machine()->set_id_range(SPACE_TRY(take_range(id)));
    return launcher_.call(request, descriptor);
  }();
  if (answer ? request.has_stop() || request.has_destroy() : request.has_start()) free_range(id);
  {
    const std::lock_guard lock(mutex_);
    busy_.erase(id);
  }
  became_idle_.notify_all();
  return answer;
}

result<os::unique_fd> native_backend::start(const sandbox_plan& plan) {
  if (!plan.cloned_from.empty()) SPACE_TRY(clone(plan.cloned_from, plan.id));
  pb::LauncherRequest request;
  *request.mutable_start() = order_for(plan);
  return SPACE_TRY(call(plan.id, request)).socket;
}

result<os::unique_fd> native_backend::connect(const std::string& id) {
  pb::LauncherRequest request;
  request.mutable_connect();
  return SPACE_TRY(call(id, request)).socket;
}

result<> native_backend::set_limits(const std::string& id, const pb::Limits& limits) {
  pb::LauncherRequest request;
  *request.mutable_set_limits() = limits;
  SPACE_TRY(call(id, request));
  return {};
}

result<> native_backend::freeze(const std::string& id, bool frozen) {
  pb::LauncherRequest request;
  request.set_freeze(frozen);
  SPACE_TRY(call(id, request));
  return {};
}

result<> native_backend::set_cpu_weight(const std::string& id, uint32_t percent) {
  constexpr uint32_t full = 100;
  const uint32_t now = cgroups_.cpu_weight(id);
  const bool is_near = percent < full && 4 * std::max(now, percent) <= 5 * std::min(now, percent);
  if (now == percent || is_near) return {};
  pb::LauncherRequest request;
  request.set_set_cpu_weight(percent);
  SPACE_TRY(call(id, request));
  return {};
}

result<> native_backend::stop(const std::string& id) {
  pb::LauncherRequest request;
  request.mutable_stop();
  SPACE_TRY(call(id, request));
  return {};
}

result<> native_backend::destroy(const std::string& id) {
  pb::LauncherRequest request;
  request.mutable_destroy();
  SPACE_TRY(call(id, request));
  return {};
}

result<inventory> native_backend::list() {
  pb::LauncherRequest request;
  request.mutable_list();
  const pb::LauncherReply reply = SPACE_TRY(launcher_.call(request)).reply;
  inventory all{.templates = {reply.templates().begin(), reply.templates().end()}};
  for (const std::string& name : reply.snapshots())
    all.snapshots.push_back(concat(snapshot_prefix, name));
  const std::lock_guard lock(mutex_);
  for (const pb::FoundSandbox& found : reply.sandboxes()) {
    all.sandboxes.push_back(found.id());
    if (!range_of_.contains(found.id()) && free_ranges_.erase(found.id_range()) > 0) {
      range_of_[found.id()] = found.id_range();
    }
  }
  return all;
}

result<> native_backend::commit() {
  pb::LauncherRequest request;
  request.mutable_commit();
  SPACE_TRY(launcher_.call(request));
  return {};
}

result<pb::Activity> native_backend::find_activity(const std::string& id) {
  pb::LauncherRequest request;
  request.mutable_find_activity();
  return SPACE_TRY(call(id, request)).reply.activity();
}

result<pb::FileSurvey> native_backend::survey(const std::string& id, uint64_t generation) {
  pb::LauncherRequest request;
  request.set_survey(generation);
  request.set_subject(id);
  return SPACE_TRY(launcher_.call(request)).reply.survey();
}

result<pb::SnapshotFacts> native_backend::snapshot(const std::string& id,
                                                   const snapshot_plan& plan) {
  pb::LauncherRequest request;
  pb::SnapshotSandbox& order = *request.mutable_snapshot();
  order.set_snapshot(subvolume_of(plan.snapshot));
  order.set_freeze(plan.mode == snapshot_mode::files_while_frozen);
  order.set_with_processes(saves_processes(plan.mode));
  order.set_processes_of(subvolume_of(plan.processes_of));
  return SPACE_TRY(call(id, request)).reply.snapshot();
}

result<> native_backend::clone(const std::string& snapshot, const std::string& id) {
  pb::LauncherRequest request;
  request.set_clone_snapshot(subvolume_of(snapshot));
  SPACE_TRY(call(id, request));
  return {};
}

result<> native_backend::refit(const sandbox_plan& plan) {
  pb::LauncherRequest request;
  request.mutable_refit()->set_snapshot(subvolume_of(plan.cloned_from));
  *request.mutable_refit()->mutable_like() = order_for(plan);
  SPACE_TRY(call(plan.id, request));
  return {};
}

result<> native_backend::delete_snapshot(const std::string& snapshot) {
  pb::LauncherRequest request;
  request.set_subject(subvolume_of(snapshot));
  request.mutable_delete_snapshot();
  SPACE_TRY(launcher_.call(request));
  return {};
}

result<> native_backend::read(const std::string& snapshot, pb::ReadFiles request, int output) {
  request.set_since(subvolume_of(request.since()));
  request.set_template_digest(stored_name_of(request.template_digest()));
  pb::LauncherRequest outer;
  outer.set_subject(snapshot.empty() ? request.template_digest() : subvolume_of(snapshot));
  *outer.mutable_read_files() = std::move(request);
  SPACE_TRY(launcher_.call(outer, output));
  return {};
}

result<> native_backend::delete_template(const std::string& digest) {
  pb::LauncherRequest request;
  request.mutable_delete_template();
  SPACE_TRY(call(stored_name_of(digest), request));
  return {};
}

result<pb::Template> native_backend::unpack(const std::string& draft,
                                            const pb::UnpackTemplate& request, int input) {
  pb::LauncherRequest outer;
  *outer.mutable_unpack_template() = request;
  return SPACE_TRY(call(draft, outer, input)).reply.unpacked();
}

result<> native_backend::publish(const std::string& draft, const std::string& digest) {
  pb::LauncherRequest request;
  request.set_publish_template(stored_name_of(digest));
  SPACE_TRY(call(draft, request));
  return {};
}

result<pb::StorageUse> native_backend::measure_storage() {
  pb::LauncherRequest request;
  request.mutable_measure_storage();
  return SPACE_TRY(launcher_.call(request)).reply.storage();
}

result<> native_backend::can_save_processes() const {
  if (has_criu_) return {};
  return fail(code::UNSUPPORTED, "this node has no CRIU; run config/get-criu, and restart spaced");
}

std::string native_backend::describe() {
  return concat("native, with cgroups ", cgroups_.is_v2() ? "v2" : "v1");
}

}  // namespace space
