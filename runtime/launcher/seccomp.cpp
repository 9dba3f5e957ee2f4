#include "runtime/launcher/seccomp.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>

#include <cassert>
#include <cerrno>
#include <cstddef>
#include <map>
#include <span>

#include "runtime/launcher/syscall_policy.hpp"

namespace space::launcher {
namespace {

using code_block = std::vector<sock_filter>;

constexpr uint32_t namespace_flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
                                     CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

constexpr sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

constexpr sock_filter refuse(uint32_t number) {
  return BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | number);
}

constexpr sock_filter load(uint32_t offset) { return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset); }

/// The low half only, as the kernel reads these arguments: high bits cannot hide a value.
constexpr sock_filter load_argument(uint32_t index) {
  return load(offsetof(seccomp_data, args) + index * sizeof(uint64_t));
}

sock_filter jump_if(uint16_t test, uint32_t value, size_t skip_if_so, size_t skip_if_not = 0) {
  assert(skip_if_so <= UINT8_MAX && skip_if_not <= UINT8_MAX);
  return {static_cast<uint16_t>(BPF_JMP | BPF_K | test), static_cast<uint8_t>(skip_if_so),
          static_cast<uint8_t>(skip_if_not), value};
}

code_block if_argument_in(uint32_t index, std::initializer_list<uint32_t> values, sock_filter then,
                          sock_filter otherwise) {
  code_block block{load_argument(index)};
  size_t left = values.size();
  for (const uint32_t value : values) block.push_back(jump_if(BPF_JEQ, value, left--));
  block.insert(block.end(), {otherwise, then});
  return block;
}

code_block refuse_flags(uint32_t flags) {
  return {load_argument(0), jump_if(BPF_JSET, flags, 1), allow, refuse(EPERM)};
}

std::map<uint32_t, code_block> rules_by_number() {
  std::map<uint32_t, code_block> rules;
  const auto add = [&](std::string_view name, const code_block& rule) {
    const int number = ::seccomp_syscall_resolve_name(std::string(name).c_str());
    if (number >= 0) rules[number] = rule;
  };
  for (const std::string_view name : allowed_syscalls()) add(name, {allow});
  for (const std::string_view name : privileged_syscalls()) add(name, {refuse(EPERM)});

  // clone3 hides its flags in memory. It gets ENOSYS, and libc falls back to clone.
  add("clone", refuse_flags(namespace_flags));
  add("unshare", refuse_flags(namespace_flags | CLONE_NEWTIME));
  // These two type into a terminal (CVE-2017-5226).
  add("ioctl", if_argument_in(1, {TIOCSTI, TIOCLINUX}, refuse(EPERM), allow));
  // Other families ignore network namespaces, as vsock does, or load seldom-used kernel code.
  for (const char* name : {"socket", "socketpair"}) {
    add(name,
        if_argument_in(0, {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK}, allow, refuse(EAFNOSUPPORT)));
  }
  // Debuggers turn address randomisation off.
  add("personality",
      if_argument_in(0, {PER_LINUX, PER_LINUX32, UNAME26, ADDR_NO_RANDOMIZE, UINT32_MAX}, allow,
                     refuse(EPERM)));
  return rules;
}

/// From `first` up to the next run's.
struct run {
  uint32_t first;
  code_block rule;
};

std::vector<run> runs_of(const std::map<uint32_t, code_block>& rules) {
  std::vector<run> runs;
  for (uint32_t number = 0; number <= rules.rbegin()->first + 1; ++number) {
    const code_block rule = rules.contains(number) ? rules.at(number) : code_block{refuse(ENOSYS)};
    const bool continues = !runs.empty() && rule.size() == 1 && runs.back().rule.size() == 1 &&
                           runs.back().rule[0].k == rule[0].k;
    if (!continues) runs.push_back({number, rule});
  }
  return runs;
}

code_block binary_search(std::span<const run> runs) {  // NOLINT(misc-no-recursion)
  if (runs.size() == 1) return runs[0].rule;
  const size_t middle = runs.size() / 2;
  code_block block = binary_search(runs.first(middle));
  block.insert(block.begin(), jump_if(BPF_JGE, runs[middle].first, block.size()));
  const code_block upper = binary_search(runs.subspan(middle));
  block.insert(block.end(), upper.begin(), upper.end());
  return block;
}

}  // namespace

// Another architecture's numbers mean other calls. x32's are past the last run, which refuses.
std::string seccomp_program() {
  code_block program{
      load(offsetof(seccomp_data, arch)), jump_if(BPF_JEQ, ::seccomp_arch_native(), 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), load(offsetof(seccomp_data, nr))};
  const code_block search = binary_search(runs_of(rules_by_number()));
  program.insert(program.end(), search.begin(), search.end());
  return {reinterpret_cast<const char*>(program.data()), program.size() * sizeof(sock_filter)};
}

}  // namespace space::launcher
