#pragma once

#include "runtime/egress/http_rewrite.hpp"
#include "runtime/egress/http_streams.hpp"
#include "runtime/egress/shard.hpp"

namespace space::egress {

/// Relays one approved request and its response, both at once: either side may speak first, or
/// stop early.
class http_exchange {
 public:
  enum class ending {
    answered,
    upgraded,
    unanswered,    // The upstream hung up without a word.
    bad_response,  // None of it was passed on.
    bad_request,   // Its body is malformed, and no response has begun.
    cut_off,
  };

  http_exchange(wire& client, http_parser& request, wire& server,
                std::shared_ptr<const needles> scrubbed)
      : client_(client), request_(request), server_(server), scrubbed_(std::move(scrubbed)) {}

  /// The end of the response is left unflushed.
  task<ending> run(const outgoing_request& rewritten);

  std::string problem;
  bool client_can_go_on = false;
  bool server_can_go_on = false;
  bool ends_with_connection = false;

 private:
  task<> send_request();
  task<> watch_client();
  task<ending> relay_response(bool may_upgrade);

  wire& client_;
  http_parser& request_;
  wire& server_;
  std::shared_ptr<const needles> scrubbed_;
  bool server_is_closed_ = false;  // For writing.
  bool is_sent_ = false;
  bool response_has_begun_ = false;
};

}  // namespace space::egress
