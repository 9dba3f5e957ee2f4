// HTTP messages on wires.
#pragma once

#include "runtime/egress/byte_range.hpp"
#include "runtime/egress/http_parser.hpp"
#include "runtime/egress/inflater.hpp"
#include "runtime/egress/scrubber.hpp"
#include "runtime/egress/wire.hpp"

namespace space::egress {

/// False if the peer ended before a whole one.
task<bool> read_head(wire& from, http_parser& message);

/// Passes a body on as it arrives, in framing of our own making.
class body_relay {
 public:
  struct treatment {
    bool is_chunked = false;
    bool inflates = false;
    std::shared_ptr<const needles> scrubbed;
    excerpt part;
  };

  body_relay(wire& from, http_parser& message, wire& to, const treatment& how);

  /// Flushes all but the end. A failure leaves the message visibly unfinished.
  task<> run();

  /// Whether the failure was that of `to`.
  bool could_not_write() const { return could_not_write_; }

 private:
  result<> take(std::string_view arrived);
  task<> flush();
  void write_decoded(std::string_view piece);
  void write_framed(std::string_view piece);
  result<> finish();

  wire& from_;
  http_parser& message_;
  wire& to_;
  treatment how_;
  std::unique_ptr<inflater> inflater_;
  scrubber scrubber_;
  bool could_not_write_ = false;
};

}  // namespace space::egress
