#include "runtime/client/connection.hpp"

#include <vector>

#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<os::unique_fd> dial(std::string_view address) {
  constexpr std::string_view scheme = "unix:";
  address = trim(address);
  if (lower_case(address.substr(0, scheme.size())) != scheme) {
    return fail(code::INVALID, "the address ", in_quotes(address), " should be unix:PATH");
  }
  auto socket = os::connect_to(std::string(address.substr(scheme.size())));
  if (socket || socket.error().system_error == 0) return socket;
  const int cause = socket.error().system_error;
  if (cause == EACCES) return socket;
  return failure(error{
      code::INTERRUPTED,
      concat("cannot reach spaced (", socket.error().message, "): start it, or set SPACE_ADDR"),
      cause});
}

}  // namespace

void client_link::receive() {
  while (!broken) {
    auto arrived = wire.receive();
    if (!arrived) {
      broken = arrived.error();
    } else if (!*arrived) {
      return;
    } else if (const auto inbox = inboxes.find((*arrived)->stream); inbox != inboxes.end()) {
      inbox->second.push_back(std::move(**arrived));
    }
  }
}

void client_link::wait(std::span<pollfd> others, int timeout_ms) {
  wire.flush();
  std::vector<pollfd> watched(others.begin(), others.end());
  watched.push_back(
      {wire.fd(), static_cast<short>(POLLIN | (wire.wants_to_write() ? POLLOUT : 0))});
  const bool any = ::poll(watched.data(), watched.size(), timeout_ms) > 0;
  for (size_t index = 0; index < others.size(); ++index) {
    others[index].revents = any ? watched[index].revents : short{0};
  }
  if (any && (watched.back().revents & ~POLLOUT) != 0) receive();
}

result<std::shared_ptr<client_link>> connection::link() {
  // The node may have restarted while we were idle.
  if (link_ && link_->inboxes.empty()) link_->receive();
  if (!link_ || link_->broken) {
    if (link_ && link_->broken->code != code::INTERRUPTED) {
      return failure(*std::exchange(link_, nullptr)->broken);
    }
    link_ = std::make_shared<client_link>(SPACE_TRY(dial(address_)));
  }
  return link_;
}

}  // namespace space
