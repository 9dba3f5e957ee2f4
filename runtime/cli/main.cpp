#include <fcntl.h>
#include <nss.h>
#include <openssl/crypto.h>
#include <poll.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "runtime/cli/console.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/client/client.hpp"
#include "runtime/os/text.hpp"

// OpenSSL probes the processor before `main`, and in a virtual machine each probe traps to the
// hypervisor. The linker sends that call here, so that only a client that needs TLS pays for it.
// NOLINTBEGIN(readability-identifier-naming): the linker's names
extern "C" void __real_OPENSSL_cpuid_setup();
extern "C" void __wrap_OPENSSL_cpuid_setup() {}
// NOLINTEND(readability-identifier-naming)

namespace {

/// Otherwise the node's socket would take a closed descriptor's number, and output would go into
/// it. The stand-in is read-only, so writing to it still fails.
void fill_closed_standard_descriptors() {
  std::array<pollfd, 3> standard{{{.fd = 0}, {.fd = 1}, {.fd = 2}}};
  ::poll(standard.data(), standard.size(), 0);
  for (const pollfd& descriptor : standard) {
    if ((descriptor.revents & POLLNVAL) != 0) ::open("/dev/null", O_RDONLY);
  }
}

/// Keeps OpenSSL and the resolver from loading the host's modules, which were built for another
/// libc than the one in this static program. The two sources of names are part of glibc itself.
void prepare_for_other_hosts() {
  __real_OPENSSL_cpuid_setup();
  ::OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  ::__nss_configure_lookup("hosts", "files dns");
}

}  // namespace

int main(int argc, char** argv) {
  using namespace space::cli;
  fill_closed_standard_descriptors();
  std::signal(SIGPIPE, SIG_IGN);
  const bool may_ask_a_registry = argc > 1 && space::trim(argv[1]) == "template";
  if (may_ask_a_registry || space::is_remote(space::client::default_address())) {
    prepare_for_other_hosts();
  }
  const exit_status status = space_main({"space", "", {argv + std::min(argc, 1), argv + argc}});
  if (!status) say(status.error().message);
  // Nothing is buffered, and the libraries' destructors would only fault in more of the program.
  std::_Exit(status.value_or(own_error_status));
}
