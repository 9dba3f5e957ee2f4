#include "runtime/e2b/server.hpp"

#include <sys/eventfd.h>

#include <atomic>
#include <list>
#include <thread>

#include "runtime/e2b/visit.hpp"
#include "runtime/egress/address.hpp"
#include "runtime/egress/rule.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/remote/tcp_port.hpp"

namespace space::e2b {
namespace {

/// Above what the roster admits, since a thread that it has turned out takes a moment to end.
constexpr size_t max_threads = 4096;

class listening_server final : public server {
 public:
  listening_server(remote::entrance opened, os::unique_fd stopping, const config& settings,
                   private_state& kept, remote::gateway& node)
      : entrance_(std::move(opened)),
        stopping_(std::move(stopping)),
        passes_(kept.sealer, *kept.keys),
        house_{entrance_.tls.get(), stopping_.get(), settings.e2b_domain, passes_, node} {}

  ~listening_server() override { ::eventfd_write(stopping_.get(), 1); }
  listening_server(const listening_server&) = delete;
  listening_server& operator=(const listening_server&) = delete;

 private:
  struct visit_thread {
    std::atomic<bool> is_done = false;
    std::jthread thread;
  };

  void accept_clients() {
    const int listener = entrance_.listener.get();
    std::list<visit_thread> threads;
    for (;;) {
      std::array ready{pollfd{stopping_.get(), POLLIN}, pollfd{listener, POLLIN}};
      ::poll(ready.data(), ready.size(), threads.empty() ? -1 : 10'000);
      if (ready[0].revents != 0) return;
      threads.remove_if([](const visit_thread& each) { return each.is_done.load(); });
      sockaddr_storage address{};
      socklen_t size = sizeof address;
      os::unique_fd socket(::accept4(listener, reinterpret_cast<sockaddr*>(&address), &size,
                                     SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket && threads.size() < max_threads) {
        begin_visit(threads.emplace_back(), std::move(socket), remote::origin_of(address));
      } else if (!socket &&
                 (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
        back_off(::strerrordesc_np(errno));
      }
    }
  }

  void begin_visit(visit_thread& own, os::unique_fd socket, const std::string& origin) {
    auto seat = std::make_unique<roster::seat>(roster_, std::move(socket), origin);
    try {
      own.thread = std::jthread([this, &own, seat = std::move(seat)] {
        serve_connection(house_, *seat);
        own.is_done = true;
      });
    } catch (const std::system_error& problem) {
      own.is_done = true;
      back_off(problem.what());
    }
  }

  void back_off(const char* cause) const {
    log::error("cannot accept a client of E2B's API", {{"cause", cause}});
    pollfd stop{stopping_.get(), POLLIN};
    ::poll(&stop, 1, 1000);
  }

  remote::entrance entrance_;
  os::unique_fd stopping_;
  passes passes_;
  roster roster_;
  house house_;
  std::jthread acceptor_{[this] { accept_clients(); }};
};

}  // namespace

result<remote::entrance> open_entrance(config& settings, const state_folder& state,
                                       private_state& kept, const std::string& host_name) {
  if (!settings.e2b_listen) return remote::entrance();
  endpoint& where = *settings.e2b_listen;
  remote::entrance made = SPACE_TRY(remote::entrance::listen(where, "e2b.listen"));
  if (settings.e2b_domain.empty()) settings.e2b_domain = concat("localhost:", where.port);
  const auto address = egress::parse_address(remote::bare_host(where));
  const bool is_local = address && address->is_loopback();
  if (settings.e2b_tls == "on" || (settings.e2b_tls == "auto" && !is_local)) {
    const std::string domain = SPACE_TRY(egress::parse_authority(settings.e2b_domain)).host;
    config named = settings;
    named.remote_names.insert(named.remote_names.end(), {domain, "*." + domain});
    SPACE_TRY(made.secure(named, where, state, kept, host_name));
  } else if (!is_local) {
    log::warning("e2b.tls is off beyond loopback, so API keys cross the network in the clear");
  }
  log::info("serving E2B's API",
            {{"url", concat(made.tls ? "https://" : "http://", where.host, ':', where.port)}});
  return made;
}

result<std::unique_ptr<server>> server::start(remote::entrance opened, const config& settings,
                                              private_state& kept, remote::gateway& node) {
  if (!opened.listener) return nullptr;
  os::unique_fd stopping = SPACE_FD(::eventfd(0, EFD_CLOEXEC), "serve E2B's API");
  return std::make_unique<listening_server>(std::move(opened), std::move(stopping), settings, kept,
                                            node);
}

}  // namespace space::e2b
