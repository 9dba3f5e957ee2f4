// One connection to an origin: direct or through a proxy, with or without TLS. Calls block.
#pragma once

#include "runtime/registry/environment.hpp"

namespace space::registry {

class http_link {
 public:
  static result<std::shared_ptr<http_link>> dial(const url& place);

  explicit http_link(os::unique_fd socket);

  result<> send(std::string_view data);

  /// Adds to `unread`, which moves. False at the end.
  result<bool> receive();

  std::string_view unread;
  bool is_idle = true;  // No answer is under way, and the server will take another request.

  /// If requests go to a proxy that reads them: its header line, which may be empty.
  std::optional<std::string> proxy_fields;

 private:
  result<size_t> read_some(std::span<char> room);

  os::unique_fd socket_;
  std::unique_ptr<tls_stream> tls_;
  std::string buffer_;
};

}  // namespace space::registry
