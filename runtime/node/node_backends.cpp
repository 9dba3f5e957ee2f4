#include "runtime/node/node_backends.hpp"

#include <filesystem>
#include <future>
#include <thread>

#include "runtime/backends/absent_backend.hpp"
#include "runtime/backends/docker_backend.hpp"
#include "runtime/backends/microvm_backend.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"

namespace space {
namespace {

namespace fs = std::filesystem;

constexpr const char* usual_docker_socket = "/var/run/docker.sock";
constexpr const char* unpacked_criu = "/usr/local/lib/space/criu/criu";

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

result<> require(bool is_there, const char* otherwise) {
  return is_there ? result<>() : fail(code::UNSUPPORTED, otherwise);
}

launcher::host_paths find_paths(const config& settings, const state_folder& state) {
  const bool has_unpacked_criu = os::exists(AT_FDCWD, unpacked_criu);
  return {.criu = os::find_program(!settings.criu.empty() ? settings.criu
                                   : has_unpacked_criu    ? unpacked_criu
                                                          : "criu"),
          .docker_socket = settings.docker_socket,
          .firecracker = os::find_program(settings.firecracker),
          .jailer = os::find_program(settings.jailer),
          .qemu = os::find_program("/usr/bin/qemu-system-x86_64"),
          .image = fs::weakly_canonical(settings.guest_image),
          .jail_point = state.path + "/daemon"};
}

result<> check_machine_needs(const launcher::host_paths& paths, bool needs_kvm) {
  SPACE_TRY(require(!needs_kvm || os::exists(AT_FDCWD, "/dev/kvm"), "this host has no /dev/kvm"));
  return require(os::exists(AT_FDCWD, paths.image + "/initrd"),
                 "there is no guest image; run config/make-guest-image, and restart spaced");
}

/// Frozen, it writes no more. Whatever became of that, it is flushed and ended.
result<> flush_and_stop(backend& owner, const std::string& id) {
  result<> frozen = owner.freeze(id, true);
  SPACE_TRY(owner.stop(id));
  return frozen;
}

}  // namespace

// The machines' backends delete their blanks through `native`, so they go first.
node_backends::~node_backends() {
  for (const char* name : {"firecracker", "qemu"})
    all_.put(name, nullptr, require(false, "spaced is stopping"));
}

result<> node_backends::check_user(config& settings) {
  constexpr std::string_view scheme = "unix://";
  if (settings.cluster.control_only) return {};
  std::string& socket = settings.docker_socket;
  settings.only_docker = settings.only_docker || ::geteuid() != 0;
  if (const char* host = std::getenv("DOCKER_HOST"); settings.only_docker && socket.empty())
    socket = host != nullptr && *host != '\0' ? host : usual_docker_socket;
  if (socket.starts_with(scheme)) socket.erase(0, scheme.size());
  if (!socket.empty() && socket[0] != '/')
    return fail(code::INVALID,
                "the Docker engine must be on this host, at a Unix socket's absolute path; ",
                socket, " is not one");
  if (::geteuid() == 0 || socket != usual_docker_socket || os::exists(AT_FDCWD, socket)) return {};
  return fail(code::DENIED,
              "spaced must start as root, which it drops once it is set up; or else it needs a "
              "Docker engine, at DOCKER_HOST or docker.socket in its config");
}

result<std::unique_ptr<node_backends>> node_backends::open(config& settings,
                                                           const state_folder& state,
                                                           const std::string& host_name) {
  auto made = std::make_unique<node_backends>();
  if (settings.cluster.control_only) {
    settings.fit_to_host(host_memory("MemTotal"), host_name);
    for (const char* name : backend_names)
      made->all_.put(name, nullptr, require(false, "this spaced has cluster.control_only"));
    made->templates_ = &dynamic_cast<absent_backend&>(made->all_.named("native"));
    return made;
  }
  if (settings.only_docker) {
    settings.fit_to_host(host_memory("MemTotal"), host_name);
  } else {
    const launcher::host_paths paths = find_paths(settings, state);
    made->cgroups_ = SPACE_TRY(launcher::cgroup_tree::open(state.folder.get(), settings.cgroup));
    made->launcher_ =
        SPACE_TRY(launcher::handle::start({state.folder.get(), settings.first_id, settings.headroom,
                                           own_folder() / "space-guest", paths},
                                          made->cgroups_, state.lock.get()));
    settings.fit_to_host(std::min(host_memory("MemTotal"), made->cgroups_.outer_memory_limit()),
                         host_name);
    made->add_pooled(settings, paths);
  }
  SPACE_TRY(made->add_docker(settings, state));
  return made;
}

result<> node_backends::stop_machines(config& settings, const state_folder& state) {
  if (settings.only_docker || !os::exists(state.folder.get(), "pool.img")) return {};
  const auto opened = SPACE_TRY(open(settings, state, ""));
  SPACE_TRY(opened->cgroups_.freeze("", false));  // A cluster's fence.
  // What a machine says is no business of root's.
  SPACE_TRY(drop_root(launcher::first_id_of(settings.first_id, launcher::daemon_range)));
  // All at once, so that one which hangs keeps no other waiting.
  std::map<std::string, std::future<result<>>> stopping;
  for (const std::string& id : SPACE_TRY(opened->cgroups_.list())) {
    if (is_in_machine(id))
      stopping[id] =
          std::async(std::launch::async, flush_and_stop, std::ref(opened->all_.of(id)), id);
  }
  size_t failures = 0;
  for (auto& [id, outcome] : stopping) {
    const result<> stopped = outcome.get();
    if (stopped) continue;
    ++failures;
    log::warning("cannot flush a machine", {{"sandbox", id}, {"cause", stopped.error().message}});
  }
  if (failures == 0) return {};
  return fail(code::INTERNAL, failures, " of ", stopping.size(),
              " machines may have lost their last writes");
}

void node_backends::add_pooled(const config& settings, const launcher::host_paths& paths) {
  constexpr uint32_t max_cpus = 32;  // Firecracker's.
  auto native = std::make_unique<native_backend>(*launcher_, cgroups_, !paths.criu.empty());
  const auto add = [&](const char* name, std::unique_ptr<vmm> driver, bool is_emulated,
                       const result<>& has_vmm) {
    // In the emulator, more than one would only contend.
    const uint32_t cpus =
        is_emulated ? 1 : std::clamp(std::thread::hardware_concurrency(), 1U, max_cpus);
    const microvm_backend::settings with{name, cpus, is_emulated, settings.default_limits(),
                                         settings.machine_patience};
    all_.put(name, std::make_unique<microvm_backend>(*native, std::move(driver), with),
             has_vmm.and_then([&] { return check_machine_needs(paths, !is_emulated); }));
  };
  add("firecracker", make_firecracker(), false,
      require(
          !paths.firecracker.empty() && !paths.jailer.empty(),
          "firecracker and jailer are not on PATH, nor named in [microvm] of the node's config"));
  add("qemu", make_qemu(), settings.emulate,
      require(!paths.qemu.empty(), "it needs qemu-system-x86_64, from qemu-system-x86"));
  templates_ = native.get();
  all_.put("native", std::move(native));
}

// Whoever reaches an engine is as good as root, so a spaced that drops root must be told to.
result<> node_backends::add_docker(const config& settings, const state_folder& state) {
  if (settings.docker_socket.empty()) {
    all_.put("docker", nullptr,
             require(false,
                     "it is off; name the engine's socket in docker.socket of the node's config"));
    return {};
  }
  docker::engine::dialer dial = [path = settings.docker_socket] { return os::connect_to(path); };
  if (launcher_) {
    dial = [this]() -> result<os::unique_fd> {
      pb::LauncherRequest request;
      request.mutable_connect_docker();
      return SPACE_TRY(launcher_->call(request)).socket;
    };
  }
  const uid_t user =
      launcher_ ? launcher::first_id_of(settings.first_id, launcher::daemon_range) : ::geteuid();
  auto made = std::make_unique<docker_backend>(
      settings.docker_socket, std::move(dial),
      SPACE_TRY(docker::doorways::open(state.path + "/docker", own_folder(), user)),
      launcher_ ? &all_.named("native") : nullptr);
  if (!launcher_) templates_ = made.get();
  all_.put("docker", std::move(made));
  return {};
}

}  // namespace space
