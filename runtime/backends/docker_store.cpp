#include "runtime/backends/docker_store.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "runtime/backends/backend_set.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::docker {
namespace {

constexpr const char* node_label = "space.node";
constexpr const char* sandbox_label = "space.sandbox";
constexpr const char* gone_prefix = "gone-";
constexpr const char* by_force = "?force=true&v=true";

/// Often only root can open `path` itself, but a folder above it is on the same filesystem.
bool flush_filesystem_of(std::filesystem::path path) {
  struct stat wanted{};
  if (::stat(path.c_str(), &wanted) != 0) return false;
  for (;; path = path.parent_path()) {
    if (const auto folder = os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY)) {
      struct stat found{};
      return ::fstat(folder->get(), &found) == 0 && found.st_dev == wanted.st_dev &&
             ::syncfs(folder->get()) == 0;
    }
    if (!path.has_relative_path()) return false;
  }
}

/// An engine refuses to remove what it is removing already, as for a spaced that has since died.
result<> remove_or_await_removal(engine& api, const std::string& container) {
  const auto give_up_at = std::chrono::steady_clock::now() + engine::briefly;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    result<> removed = api.remove(container + by_force);
    if (removed || removed.error().message.find("already in progress") == std::string::npos ||
        std::chrono::steady_clock::now() > give_up_at)
      return removed;
  }
}

}  // namespace

// No user is named, so it is root. For a named one, Podman would edit /etc/passwd and /etc/group.
result<> store::create(const std::string& id, const std::string& tag, const json& more) {
  json request{{"Image", image(tag)},
               {"Entrypoint", {"/none"}},
               {"Hostname", "space"},
               {"WorkingDir", "/"},
               {"NetworkDisabled", true},
               {"StopSignal", "SIGKILL"},
               {"Labels", {{node_label, doors.node()}, {sandbox_label, id}}},
               {"HostConfig",
                {{"NetworkMode", "none"},
                 {"IpcMode", "private"},
                 {"Init", false},
                 {"LogConfig", {{"Type", "none"}}},
                 {"CapDrop", {"ALL"}}}}};
  request.merge_patch(more);
  if (const std::lock_guard lock(removing_); unremoved_.contains(id)) {
    SPACE_TRY(api.remove(container(id) + by_force, engine::briefly));
    unremoved_.erase(id);  // Or a retry would take the new one.
  }
  const json made =
      SPACE_TRY(api.post(concat("/containers/create?name=space-", doors.node(), '-', id), request));
  // Docker only warns, and Podman's /info denies this limit on cgroups v2 even where it works.
  if (made.contains("Warnings") &&
      made["Warnings"].dump().find("quota discarded") != std::string::npos) {
    return fail(code::UNSUPPORTED,
                "the engine cannot limit a container's CPU; a rootless one needs that controller "
                "delegated");
  }
  return {};
}

result<> store::remove_container(const std::string& id) {
  result<> removed = remove_or_await_removal(api, container(id));
  if (!removed && removed.error().code != code::UNSUPPORTED) return removed;
  doors.remove(id);
  if (removed) {
    retry_removals();
    remove_unused_images();
  } else {
    const std::lock_guard lock(removing_);
    unremoved_.insert(id);
  }
  return removed;
}

// What the engine has heard and not done is left to the next start, so that it delays no more
// calls.
void store::retry_removals() {
  const std::unique_lock lock(removing_, std::try_to_lock);
  if (!lock) return;
  std::erase_if(unremoved_, [this](const std::string& id) {
    const result<> removed = api.remove(container(id) + by_force, engine::briefly);
    return removed || removed.error().code != code::UNSUPPORTED ||
           removed.error().system_error == ETIMEDOUT;
  });
}

// An engine's id is no proof: Podman's is new each time, and Docker 20 keeps its own in /etc, where
// it outlasts a data root that is not mounted.
result<std::string> store::mark_engine() {
  const std::lock_guard lock(learning_);
  std::string mark = SPACE_TRY(doors.engine_mark());
  if (!mark.empty()) return mark;
  mark = concat("space-", doors.node(), '-', random_hex(8));
  SPACE_TRY(api.post("/volumes/create", json{{"Name", mark}}));
  SPACE_TRY(doors.keep_engine_mark(mark));
  return mark;
}

// The engine does not.
void store::flush() {
  std::unique_lock lock(learning_);
  if (data_root_.empty()) {
    const json about = api.get("/info").value_or(json());
    // With this driver, containerd has the images, in a place that the engine does not tell.
    if (text_at(about, "/Driver") != "overlayfs") data_root_ = text_at(about, "/DockerRootDir");
  }
  const std::string root = data_root_;
  lock.unlock();
  if (!flush_filesystem_of(root)) ::sync();
}

result<> store::with_container(const std::function<result<>(const std::string&)>& work) {
  const std::string id = new_sandbox_id("docker");
  result<> done = work(id);
  std::ignore = remove_container(id);  // Or else the next start will.
  return done;
}

result<bool> store::has_image(const std::string& tag) {
  const auto found = api.get(concat("/images/", image(tag), "/json"));
  if (!found && found.error().code != code::NOT_FOUND) return failure(found.error());
  return found.has_value();
}

result<uint64_t> store::commit(const std::string& id, const std::string& tag) {
  constexpr size_t max_layers = 64;  // Each branch or rollback adds one, and overlay2 takes 125.
  SPACE_TRY(mark_engine());
  const auto made = api.post(concat("/commit?pause=true&container=space-", doors.node(), '-', id,
                                    "&repo=", repository(), "&tag=", tag),
                             json::object());
  if (!made && made.error().system_error == ETIMEDOUT) {
    const std::lock_guard lock(mutex_);
    overdue_.insert(tag);
    return within(made.error(), "store the container's files");
  }
  SPACE_TRY(made);
  const json layers = SPACE_TRY(api.get(concat("/images/", image(tag), "/history")));
  const json details = SPACE_TRY(api.get(concat("/images/", image(tag), "/json")));
  if (details.contains(json::json_pointer(concat("/RootFS/Layers/", max_layers))))
    SPACE_TRY(flatten(tag));
  flush();
  return number_at(layers, "/0/Size");
}

result<> store::flatten(const std::string& tag) {
  const std::string layered = tag_of_template(random_hex(16));
  SPACE_TRY(add_tag(tag, layered));
  result<> done = with_container([&](const std::string& id) -> result<> {
    SPACE_TRY(create(id, layered, json::object()));
    return import_image(
        tag, [&](int output) { return api.download(container(id) + "/export", output); });
  });
  std::ignore = remove_image(layered);
  return done;
}

result<> store::add_tag(const std::string& from, const std::string& to) {
  SPACE_TRY(api.post(concat("/images/", image(from), "/tag?repo=", repository(), "&tag=", to)));
  return {};
}

result<> store::rename_image(const std::string& from, const std::string& to) {
  if (!SPACE_TRY(has_image(to))) SPACE_TRY(add_tag(from, to));
  SPACE_TRY(remove_image(from));
  flush();
  return {};
}

// With `force`, Docker would keep an image that is in use for ever, nameless, and Podman would
// remove its containers too.
result<> store::remove_image(const std::string& tag) {
  result<> removed = api.remove("/images/" + image(tag));
  if (removed || removed.error().code != code::WRONG_STATE) return removed;
  const std::string later = gone_prefix + random_hex(16);
  SPACE_TRY(add_tag(tag, later));
  SPACE_TRY(api.remove("/images/" + image(tag)));
  const std::lock_guard lock(mutex_);
  if (!api.remove("/images/" + image(later))) gone_.insert(later);  // It may be free by now.
  return {};
}

void store::remove_unused_images() {
  const std::lock_guard lock(mutex_);
  std::erase_if(gone_, [this](const std::string& tag) {
    return api.remove("/images/" + image(tag)).has_value();
  });
  std::erase_if(overdue_, [this](const std::string& tag) {
    return has_image(tag).value_or(false) && api.remove("/images/" + image(tag)).has_value();
  });
}

result<> store::import_image(const std::string& tag, const std::function<result<>(int)>& produce) {
  // An engine may take a stream that broke off for whole, so the name comes last.
  const std::string draft = tag_of_template(random_hex(16));
  os::socket_pair tar = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
  auto producing = std::async(std::launch::async, [&produce, output = std::move(tar.theirs)] {
    result<> produced = produce(output.get());
    ::shutdown(output.get(), SHUT_WR);
    return produced;
  });
  result<> done =
      api.upload(concat("/images/create?fromSrc=-&repo=", image(draft)), tar.ours.get());
  tar.ours.reset();
  if (const result<> produced = producing.get();
      !produced && (done || done.error().code != code::UNSUPPORTED))
    done = produced;
  if (done) done = add_tag(draft, tag);
  std::ignore = remove_image(draft);
  return done;
}

result<inventory> store::list() {
  SPACE_TRY(api.introduce(std::chrono::seconds(2)));  // The daemon's start waits for this.
  const std::string mark = SPACE_TRY(mark_engine());
  const auto marked = api.get("/volumes/" + mark);
  if (!marked && marked.error().code == code::NOT_FOUND) {
    return fail(code::WRONG_STATE, "the engine has no volume ", mark,
                ", so it is not the one that this node has used; to go on with it, and forget the "
                "snapshots that it lacks, remove ",
                doors.path_of("engine"), " and restart spaced");
  }
  SPACE_TRY(marked);
  const auto with_doors = SPACE_TRY(doors.list());
  std::set<std::string> ids(with_doors.begin(), with_doors.end());
  for (const json& each : SPACE_TRY(api.get("/containers/json?all=true&" +
                                            with_label(concat(node_label, '=', doors.node())))))
    ids.insert(text_at(each, "/Labels/space.sandbox"));
  std::erase_if(ids,
                [](const std::string& id) { return !is_hex(id) || backend_of(id) != "docker"; });
  inventory found{{ids.begin(), ids.end()}};
  std::set<std::string> tags;
  for (const json& each : SPACE_TRY(api.get("/images/json"))) {
    for (const json& name : each.is_object() ? each.value("RepoTags", json()) : json()) {
      if (name.is_string() && name.get<std::string>().starts_with(image("")))
        tags.insert(name.get<std::string>().substr(image("").size()));
    }
  }
  const std::lock_guard lock(mutex_);
  for (const std::string& tag : tags) {
    if (tag.starts_with(gone_prefix)) gone_.insert(tag);
    if (tag.starts_with(snapshot_prefix)) found.snapshots.push_back(tag);
    if (tag.starts_with("t-")) found.templates.push_back(tag.substr(2));
  }
  return found;
}

}  // namespace space::docker
