#include "guest/file_watch.hpp"

#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <csignal>
#include <map>

#include "guest/file_news.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::guest {
namespace {

constexpr size_t max_kept_event_bytes = 8 * mebibyte;
constexpr char ask_for_events = 'e';
constexpr char ask_to_stop = 's';

constexpr std::array<std::pair<uint32_t, pb::FileEvent::Kind>, 5> event_kinds{{
    {IN_CREATE | IN_MOVED_TO, pb::FileEvent::CREATED},
    {IN_MODIFY, pb::FileEvent::WRITTEN},
    {IN_DELETE | IN_DELETE_SELF, pb::FileEvent::REMOVED},
    {IN_MOVED_FROM | IN_MOVE_SELF, pb::FileEvent::MOVED_AWAY},
    {IN_ATTRIB, pb::FileEvent::ATTRIBUTES_CHANGED},
}};

failure lost_events() {
  return fail(code::LIMIT, "files changed faster than the events were read, so some are lost");
}

class folder_watch {
 public:
  static result<folder_watch> open(const watch_order& order) {
    SPACE_TRY(os::open_at(AT_FDCWD, order.folder, O_PATH | O_DIRECTORY));
    folder_watch watch(order, SPACE_FD(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch files"));
    SPACE_TRY(watch.add("", false));
    return watch;
  }

  int fd() const { return inotify_.get(); }

  /// Adds to `news` all that the kernel has.
  result<> collect() {
    alignas(inotify_event) std::array<char, 16 << 10> buffer;
    for (ssize_t size = 0; (size = ::read(fd(), buffer.data(), buffer.size())) > 0;) {
      for (size_t at = 0; at < static_cast<size_t>(size);) {
        const auto& event = *reinterpret_cast<const inotify_event*>(buffer.data() + at);
        at += sizeof event + event.len;
        SPACE_TRY(take(event));
      }
      if (news.size() > max_kept_event_bytes) return lost_events();
    }
    return {};
  }

  std::string news;

 private:
  folder_watch(watch_order order, os::unique_fd inotify)
      : order_(std::move(order)), inotify_(std::move(inotify)) {}

  std::string path_of(const std::string& name) const {
    return concat(order_.folder == "/" ? "" : order_.folder, '/', name);
  }

  /// `prefix` is empty or ends in a slash. A new folder may have been filled before it is watched.
  result<> add(const std::string& prefix, bool is_new) {
    uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK;
    for (const auto& [bits, kind] : event_kinds) mask |= bits;
    const int watch = ::inotify_add_watch(fd(), path_of(prefix).c_str(), mask);
    if (watch < 0 && errno == ENOSPC) return fail(code::LIMIT, "too many folders are watched");
    if (watch < 0 && prefix.empty()) return os::fail_errno("watch ", order_.folder);
    if (watch < 0) return {};  // It has gone again.
    prefixes_[watch] = prefix;
    if (!order_.is_deep) return {};
    for (const std::string& child :
         os::list_folder(AT_FDCWD, path_of(prefix)).value_or(std::vector<std::string>())) {
      const std::string name = prefix + child;
      if (is_new) note(pb::FileEvent::CREATED, name);
      struct stat status{};
      if (::lstat(path_of(name).c_str(), &status) == 0 && S_ISDIR(status.st_mode))
        SPACE_TRY(add(name + '/', is_new));
    }
    return {};
  }

  void forget(const std::string& prefix) {
    std::erase_if(prefixes_, [&](const auto& watched) {
      if (!watched.second.starts_with(prefix)) return false;
      ::inotify_rm_watch(fd(), watched.first);
      return true;
    });
  }

  result<> take(const inotify_event& event) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) return lost_events();
    if ((event.mask & IN_IGNORED) != 0) prefixes_.erase(event.wd);
    const auto folder = prefixes_.find(event.wd);
    // What happens to an inner folder itself is told by the one that holds it.
    if (folder == prefixes_.end() || (event.len == 0 && !folder->second.empty())) return {};
    const std::string name = event.len == 0 ? "." : folder->second + event.name;
    for (const auto& [bits, kind] : event_kinds) {
      if ((event.mask & bits) != 0) note(kind, name);
    }
    if (!order_.is_deep || (event.mask & IN_ISDIR) == 0) return {};
    if ((event.mask & IN_MOVED_FROM) != 0) forget(name + '/');
    if ((event.mask & (IN_CREATE | IN_MOVED_TO)) == 0) return {};
    return add(name + '/', (event.mask & IN_CREATE) != 0);
  }

  void note(pb::FileEvent::Kind kind, const std::string& name) {
    pb::FileNews item;
    pb::FileEvent& event = *item.mutable_event();
    event.set_kind(kind);
    event.set_name(name);
    if (order_.with_entries && kind != pb::FileEvent::REMOVED &&
        kind != pb::FileEvent::MOVED_AWAY) {
      if (auto entry = entry_at(path_of(name))) *event.mutable_entry() = std::move(*entry);
    }
    news += with_length(item);
  }

  watch_order order_;
  os::unique_fd inotify_;
  std::map<int, std::string> prefixes_;
};

std::string watcher_socket(const std::string& name) { return "@space-watcher-" + name; }

[[noreturn]] void keep_events(folder_watch& watch, int listener) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  ::close_range(STDIN_FILENO, STDERR_FILENO, 0);
  result<> state;
  for (char asked = 0; asked != ask_to_stop;) {
    std::array ready{pollfd{state ? watch.fd() : -1, POLLIN}, pollfd{listener, POLLIN}};
    ::poll(ready.data(), ready.size(), -1);
    const os::unique_fd asker(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (state) state = watch.collect();
    if (!asker || ::read(asker.get(), &asked, 1) != 1 || asked != ask_for_events) continue;
    std::ignore =
        os::write_all(asker.get(), state ? std::exchange(watch.news, {}) : encoded(state.error()));
  }
  ::_exit(0);
}

result<> ask_watcher(const std::string& name, char question) {
  const auto watcher = os::connect_to(watcher_socket(name));
  if (!watcher) return fail(code::NOT_FOUND, "there is no watcher ", in_quotes(name));
  SPACE_TRY(os::write_all(watcher->get(), {&question, 1}));
  return os::write_all(STDERR_FILENO,
                       SPACE_TRY(os::read_all(watcher->get(), 2 * max_kept_event_bytes)));
}

}  // namespace

result<> watch_folder(const watch_order& order) {
  folder_watch watch = SPACE_TRY(folder_watch::open(order));
  pb::FileNews begun;
  begun.mutable_watching();
  watch.news = with_length(begun);
  for (;;) {
    SPACE_TRY(os::write_all(STDERR_FILENO, std::exchange(watch.news, {})));
    std::array ready{pollfd{watch.fd(), POLLIN}, pollfd{STDOUT_FILENO}};
    SPACE_SYS(::poll(ready.data(), ready.size(), -1), "wait");
    if (ready[1].revents != 0) return {};
    SPACE_TRY(watch.collect());
  }
}

result<> start_watcher(const watch_order& order, const std::string& name) {
  constexpr int backlog = 16;
  folder_watch watch = SPACE_TRY(folder_watch::open(order));
  const os::unique_fd listener = SPACE_TRY(os::listen_on(watcher_socket(name), backlog));
  if (SPACE_SYS(::fork(), "create a process") == 0) keep_events(watch, listener.get());
  return {};
}

result<> report_watched(const std::string& name) { return ask_watcher(name, ask_for_events); }
result<> stop_watcher(const std::string& name) { return ask_watcher(name, ask_to_stop); }

}  // namespace space::guest
