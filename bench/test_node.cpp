#include "bench/test_node.hpp"

#include <btrfsutil.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "runtime/client/template_source.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

constexpr uint16_t default_metrics_port = 9464;

result<std::string> fetch_metrics(uint16_t port = default_metrics_port) {
  const os::unique_fd socket =
      SPACE_FD(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket");
  const sockaddr_in server{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  SPACE_SYS(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&server), sizeof server),
            "connect to the metrics port");
  SPACE_TRY(os::write_all(socket.get(), "GET /metrics HTTP/1.0\r\n\r\n"));
  return os::read_all(socket.get(), 16 * mebibyte);
}

result<uint64_t> metric(std::string_view page, std::string_view series) {
  if (const auto value = table_value(page, series)) return *value;
  return fail(code::NOT_FOUND, "the metrics have no ", series);
}

/// The children of `parent` that are no sandbox's guest.
result<std::vector<pid_t>> helpers_of(pid_t parent) {
  std::vector<pid_t> helpers;
  for (const std::string& name : SPACE_TRY(os::list_folder(AT_FDCWD, "/proc"))) {
    const auto pid = to_number<pid_t>(name);
    if (!pid) continue;
    const std::string status =
        os::read_file(AT_FDCWD, concat("/proc/", name, "/status")).value_or("");
    if (table_value(status, "PPid") == parent && !status.starts_with("Name:\tspace-guest")) {
      helpers.push_back(*pid);
    }
  }
  return helpers;
}

result<seconds> cpu_time_with_helpers(pid_t pid) {
  clockid_t cpu_clock{};
  timespec used{};
  if (::clock_getcpuclockid(pid, &cpu_clock) != 0 || ::clock_gettime(cpu_clock, &used) != 0) {
    return fail(code::NOT_FOUND, "process ", pid, " of the node has gone");
  }
  seconds total = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  for (const pid_t helper : SPACE_TRY(helpers_of(pid))) {
    total += SPACE_TRY(cpu_time_with_helpers(helper));
  }
  return total;
}

/// Committing wakes btrfs's cleaner, which otherwise sleeps for up to 30 s.
result<bool> cleaner_is_done(int pool) {
  uint64_t* ids = nullptr;
  size_t count = 0;
  if (::btrfs_util_sync_fd(pool) != BTRFS_UTIL_OK ||
      ::btrfs_util_deleted_subvolumes_fd(pool, &ids, &count) != BTRFS_UTIL_OK) {
    return os::fail_errno("list the pool's deleted subvolumes");
  }
  std::free(ids);
  return count == 0;
}

}  // namespace

result<std::unique_ptr<test_node>> test_node::start(const std::string& spaced_path,
                                                    const std::string& state_folder,
                                                    const std::string& config,
                                                    const std::string& rootfs_tarball) {
  const std::string config_path = state_folder + ".toml";
  const os::unique_fd config_file =
      SPACE_TRY(os::open_at(AT_FDCWD, config_path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  SPACE_TRY(os::write_all(config_file.get(), config));
  const os::unique_fd log =
      SPACE_TRY(os::open_at(AT_FDCWD, state_folder + ".log", O_WRONLY | O_CREAT | O_APPEND, 0644));
  const pid_t pid = SPACE_TRY(
      spawn({spaced_path, "--state-dir", state_folder, "--config", config_path}, -1, log.get()));

  auto node = std::make_unique<test_node>(pid, state_folder);
  SPACE_TRY(node->wait_until_ready());
  if (rootfs_tarball.empty()) return node;
  client api = SPACE_TRY(node->connect());
  SPACE_TRY(import_template(api, "default", rootfs_tarball, {}, {}, [](uint64_t, uint64_t) {}));
  ::sync();  // Or the import's write-back would run beside the first samples.
  return node;
}

test_node::~test_node() {
  if (pid_ == 0) return;
  std::ignore = remove_everything();
  ::kill(pid_, SIGTERM);
  ::waitpid(pid_, nullptr, 0);
  std::error_code ignored;
  std::filesystem::remove_all(state_folder_, ignored);  // Each pool reserves gigabytes.
}

void test_node::kill() {
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

result<> test_node::wait_until_ready() {
  return wait_until("spaced listens", [this]() -> result<bool> {
    if (::waitpid(pid_, nullptr, WNOHANG) == 0) return connect().has_value();
    pid_ = 0;
    return fail(code::INTERNAL, "spaced did not start");
  });
}

std::string test_node::address() const { return concat("unix:", state_folder_, "/space.sock"); }

result<seconds> test_node::cpu_time() const { return cpu_time_with_helpers(pid_); }

result<uint64_t> test_node::memory_bytes() const {
  const std::string status = SPACE_TRY(os::read_file(AT_FDCWD, concat("/proc/", pid_, "/status")));
  return SPACE_TRY(metric(status, "RssAnon")) * kibibyte;
}

result<std::string> test_node::pool_path() const {
  const std::vector<pid_t> launchers = SPACE_TRY(helpers_of(pid_));
  if (launchers.empty()) return fail(code::NOT_FOUND, "spaced has no launcher");
  return concat("/proc/", launchers.front(), "/root/pool");
}

result<os::unique_fd> test_node::open_pool() const {
  return os::open_at(AT_FDCWD, SPACE_TRY(pool_path()), O_DIRECTORY);
}

result<double> test_node::mebibytes_on_disk() const {
  const os::unique_fd pool = SPACE_TRY(open_pool());
  SPACE_SYS(::syncfs(pool.get()), "flush the pool");
  struct statvfs use{};
  SPACE_SYS(::fstatvfs(pool.get(), &use), "measure the pool");
  return static_cast<double>((use.f_blocks - use.f_bfree) * use.f_frsize) / mebibyte;
}

result<> test_node::wait_for_clean_up() const {
  const os::unique_fd pool = SPACE_TRY(open_pool());
  client api = SPACE_TRY(connect());
  SPACE_TRY(wait_until("removed snapshots have gone", [&]() -> result<bool> {
    return std::ssize(SPACE_TRY(os::list_folder(pool.get(), "snapshots"))) <=
           SPACE_TRY(api.snapshots()).snapshots_size();
  }));
  SPACE_TRY(wait_until("only warm sandboxes are left", [&pool]() -> result<bool> {
    const uint64_t warm =
        SPACE_TRY(metric(SPACE_TRY(fetch_metrics()), R"(space_sandboxes{state="warm"})"));
    return SPACE_TRY(os::list_folder(pool.get(), "volumes")).size() <= warm;
  }));
  return wait_until("btrfs has cleaned up", [&pool] { return cleaner_is_done(pool.get()); });
}

result<> test_node::wait_for_templates(size_t count) const {
  const os::unique_fd folder =
      SPACE_TRY(os::open_at(SPACE_TRY(open_pool()).get(), "templates", O_DIRECTORY));
  return wait_until("removed templates have gone", [&]() -> result<bool> {
    return SPACE_TRY(os::list_folder(folder.get())).size() <= count &&
           SPACE_TRY(cleaner_is_done(folder.get()));
  });
}

result<> test_node::remove_everything() const {
  client api = SPACE_TRY(connect());
  const pb::SessionList all = SPACE_TRY(api.list());
  for (const pb::Session& session : all.sessions()) SPACE_TRY(api.remove(session.id()));
  const pb::SnapshotList left = SPACE_TRY(api.snapshots());
  for (const pb::Snapshot& snapshot : left.snapshots()) {
    // The node removes all but a user's by itself.
    if (snapshot.kind() == pb::Snapshot::USER) SPACE_TRY(api.remove_snapshot(snapshot.id()));
  }
  return {};
}

result<uint64_t> metric_at(uint16_t port, std::string_view series) {
  return metric(SPACE_TRY(fetch_metrics(port)), series);
}

result<pool_claims> claims_in_metrics() {
  const std::string page = SPACE_TRY(fetch_metrics());
  const uint64_t hits = SPACE_TRY(metric(page, R"(space_pool_claims_total{result="hit"})"));
  const uint64_t misses = SPACE_TRY(metric(page, R"(space_pool_claims_total{result="miss"})"));
  return pool_claims{hits, hits + misses};
}

}  // namespace space::bench
