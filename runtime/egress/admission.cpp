#include "runtime/egress/admission.hpp"

#include "runtime/egress/flow.hpp"
#include "runtime/os/tcp.hpp"

namespace space::egress {

struct admission::state {
  std::shared_ptr<scope> session;
  std::shared_ptr<shard> home;
  destination target;
  os::unique_fd socket;
  std::optional<flow> running;
};

std::shared_ptr<admission> admission::grant(const std::shared_ptr<scope>& session,
                                            const pb::Dial& dial, os::unique_fd socket) {
  const destination target{normal_host(dial.host()).value_or(""),
                           static_cast<uint16_t>(dial.port())};
  if (!socket || target.host.empty() || target.port == 0) return nullptr;
  const result<> reserved = session->node.reserve(session);
  const auto way = session->passage_to(target);
  if (reserved) {
    // Its command may end before it has said a word.
    if (way->handled == passage::handling::denied)
      session->explain(target, way->refuse(is_likely_http(target)), true);
    return std::make_shared<admission>(session, target, std::move(socket));
  }
  session->deny(traffic_to(*way, pb::Traffic::DENIED, "tcp"), {reserved.error().message, ""});
  os::reset_on_close(socket.get());
  return nullptr;
}

admission::admission(std::shared_ptr<scope> session, destination to, os::unique_fd socket)
    : state_(std::make_shared<state>()) {
  state_->home = session->next_shard();
  state_->session = std::move(session);
  state_->target = std::move(to);
  state_->socket = std::move(socket);
}

admission::~admission() {
  event_loop& loop = state_->home->loop;
  loop.post([last_use = std::move(state_)] {
    last_use->running.reset();
    last_use->session->node.release(*last_use->session);
  });
}

void admission::start(callback on_end) {
  // The destructor's own post comes later, and keeps the state alive until then.
  state_->home->loop.post([&it = *state_, on_end = std::move(on_end)] {
    it.running.emplace(*it.session, *it.home, it.target, std::move(it.socket), on_end);
  });
}

const destination& admission::target() const { return state_->target; }

const char* admission::handling() const {
  constexpr std::array names{"denied", "opaque", "inspected"};
  return names.at(static_cast<size_t>(state_->session->passage_to(state_->target)->handled));
}

}  // namespace space::egress
