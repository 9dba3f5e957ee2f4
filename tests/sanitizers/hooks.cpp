// Linked into each sanitized program, so that the product needs no code for the sanitizers.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>

namespace {

/// The file that the script `watched` makes. Unlike a path or a descriptor, a mapping is still
/// there after a new root, dropped privileges and `close_range`.
struct report_file {
  size_t length;
  char text[(16 << 20) - sizeof(size_t)];
};
report_file* reports = nullptr;

[[gnu::constructor(101)]] void map_reports() {
  const int file = ::open("/dev/shm/sanitizer-reports", O_RDWR | O_CLOEXEC);
  if (file < 0) return;
  void* mapped = ::mmap(nullptr, sizeof *reports, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) reports = static_cast<report_file*>(mapped);
  ::close(file);
}

}  // namespace

// At 2, a crash is reported even though spaced resets every signal.
#define REPORT_CRASHES \
  "handle_segv=2:handle_sigbus=2:handle_sigill=2:handle_sigfpe=2:handle_abort=2"

// NOLINTBEGIN(readability-identifier-naming): the runtimes' and the linker's names
extern "C" {

const char* __asan_default_options() {
  return REPORT_CRASHES ":detect_stack_use_after_return=1:quarantine_size_mb=64";
}
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
const char* __tsan_default_options() { return REPORT_CRASHES ":atexit_sleep_ms=0"; }

/// Gets all that a runtime prints. That holds its locks meanwhile, so this calls nothing.
__attribute__((no_sanitize("address", "thread", "undefined"))) void __sanitizer_on_print(
    const char* text) {
  if (reports == nullptr) return;
  size_t length = 0;
  while (text[length] != '\0') ++length;
  size_t place = __atomic_fetch_add(&reports->length, length, __ATOMIC_RELAXED);
  while (*text != '\0' && place < sizeof reports->text) reports->text[place++] = *text++;
}

/// TSan's `fork` starts a thread in the child, and the launcher must have only one.
pid_t __real_fork();
pid_t __wrap_fork() { return __libc_single_threaded != 0 ? ::_Fork() : __real_fork(); }

/// The runtimes would take a child on its parent's memory for the parent, and know no stack but a
/// thread's own. So it gets a copy of both.
int __wrap_clone(int (*body)(void*), void* /*stack*/, int flags, void* argument, int* pidfd) {
  const auto child = static_cast<pid_t>(::syscall(SYS_clone, flags & ~CLONE_VM, 0, pidfd, 0, 0));
  if (child == 0) ::_exit(body(argument));
  return child;
}

/// `space` calls the static libcrypto's. The shared one hides it, and has run it already.
void OPENSSL_cpuid_setup() {}
}
// NOLINTEND(readability-identifier-naming)
