// A plugin that makes CRIU, which must start as root, go on as the owner of the sandbox's user
// namespace. The kernel charges a namespace's inotify instances, processes and the like to the user
// who made it, and no restored sandbox may use up the allowance of the host's root. Its owner can
// also read the limits of its processes where root lacks CAP_SYS_RESOURCE.
#include <pthread.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <cstdlib>

extern "C" __attribute__((visibility("default"))) int cr_plugin_init() {
  const char* owner = std::getenv("SPACE_NAMESPACE_OWNER");
  if (owner == nullptr) return -1;
  // The launcher's securebits let it keep its capabilities. libxtables exits if these two differ.
  const auto id = static_cast<uid_t>(std::strtoul(owner, nullptr, 10));
  if (::setresuid(id, id, 0) != 0) return -1;
  ::setfsuid(0);
  // Its helpers are forked, and write sysctls. The sandbox is cloned, which runs no handler.
  const auto become_root = [] {
    if (::setresuid(0, 0, 0) != 0) ::_exit(1);
  };
  return ::pthread_atfork(nullptr, nullptr, become_root) == 0 ? 0 : -1;
}
