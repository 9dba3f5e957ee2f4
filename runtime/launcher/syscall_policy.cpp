#include "runtime/launcher/syscall_policy.hpp"

#include "runtime/os/text.hpp"

namespace space::launcher {
namespace {

constexpr std::string_view descriptors = R"(
  read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range
  dup dup2 dup3 fcntl flock pipe pipe2 splice tee vmsplice sendfile copy_file_range fsync fdatasync
  sync syncfs sync_file_range fadvise64 readahead fallocate ftruncate cachestat
  io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents)";

constexpr std::string_view files = R"(
  open openat openat2 creat access faccessat faccessat2 stat fstat lstat newfstatat statx statfs
  fstatfs getdents getdents64 getcwd chdir fchdir chroot mkdir mkdirat rmdir rename renameat
  renameat2 link linkat unlink unlinkat symlink symlinkat readlink readlinkat mknod mknodat truncate
  chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat umask utime utimes utimensat futimesat
  getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr
  removexattr lremovexattr fremovexattr name_to_handle_at)";

constexpr std::string_view waiting = R"(
  poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
  epoll_pwait2 eventfd eventfd2 signalfd signalfd4 inotify_init inotify_init1 inotify_add_watch
  inotify_rm_watch futex futex_waitv futex_wait futex_wake futex_requeue pause restart_syscall)";

constexpr std::string_view memory = R"(
  brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall
  remap_file_pages memfd_create membarrier pkey_alloc pkey_free pkey_mprotect map_shadow_stack mseal
  get_mempolicy)";

constexpr std::string_view processes = R"(
  fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp
  setpgid getsid setsid set_tid_address set_robust_list get_robust_list rseq arch_prctl prctl
  getrlimit setrlimit prlimit64 getrusage times getpriority setpriority ioprio_get ioprio_set
  sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam
  sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_max sched_get_priority_min
  sched_rr_get_interval getcpu pidfd_open process_mrelease)";

constexpr std::string_view signals = R"(
  kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending
  rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack)";

constexpr std::string_view identity = R"(
  getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
  setresuid setresgid setfsuid setfsgid setgroups capget capset uname sysinfo getrandom)";

constexpr std::string_view clocks = R"(
  time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep adjtimex clock_adjtime alarm
  getitimer setitimer timer_create timer_delete timer_settime timer_gettime timer_getoverrun
  timerfd_create timerfd_settime timerfd_gettime)";

constexpr std::string_view sockets = R"(
  bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto
  sendmsg sendmmsg recvfrom recvmsg recvmmsg)";

constexpr std::string_view interprocess = R"(
  shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open
  mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr)";

constexpr std::string_view self_confinement = R"(
  seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self)";

// Without CAP_SYS_PTRACE these reach only a user's own processes, and never the guest.
constexpr std::string_view debugging = "ptrace process_vm_readv process_vm_writev";

constexpr std::string_view privileged = R"(
  mount umount2 pivot_root open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr setns
  bpf perf_event_open userfaultfd keyctl add_key request_key io_uring_setup io_uring_enter
  io_uring_register open_by_handle_at fanotify_init init_module finit_module delete_module
  kexec_load kexec_file_load reboot swapon swapoff acct quotactl syslog settimeofday clock_settime
  sethostname setdomainname iopl ioperm vhangup kcmp pidfd_getfd mbind set_mempolicy move_pages
  migrate_pages)";

}  // namespace

std::vector<std::string_view> allowed_syscalls() {
  std::vector<std::string_view> names;
  for (const std::string_view group :
       {descriptors, files, waiting, memory, processes, signals, identity, clocks, sockets,
        interprocess, self_confinement, debugging}) {
    for (const std::string_view name : split(group, " \n")) names.push_back(name);
  }
  return names;
}

std::vector<std::string_view> privileged_syscalls() { return split(privileged, " \n"); }

}  // namespace space::launcher
