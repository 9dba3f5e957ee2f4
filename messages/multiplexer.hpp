// The rules of a link, without I/O: the handshake, streams and credit.
#pragma once

#include <unordered_map>

#include "messages/frame_codec.hpp"

namespace space {

/// One end of a link. The peer is not trusted: whatever breaks a rule is an error from `next`,
/// after which the link must be dropped.
///
/// Credit runs from end to end. A relay passes credit frames on like any other, so a slow reader
/// stalls only its own stream, and no hop holds more than a window of it.
class multiplexer {
 public:
  enum class role { opener, acceptor };

  explicit multiplexer(role side, std::string_view api_key = {});

  /// For both ends between a client and its node, whose lists can be long. Never for a guest.
  void allow_large_replies() { max_reply_bytes_ = 256 << 20; }

  frame_decoder& incoming() { return decoder_; }
  frame_encoder& outgoing() { return encoder_; }

  /// The next frame of an open stream. A close on stream 0 is the peer's reason for hanging up,
  /// and comes out as an error.
  result<std::optional<frame>> next();

  result<uint32_t> open(const google::protobuf::MessageLite& request);

  /// Queues a frame, unless its stream has closed.
  void send(frame outgoing);

  /// Tells the peer why the link is about to be dropped.
  void refuse(const error& cause);

  /// Whether data may be sent now. Events may always be: they have some room beyond the window.
  bool has_room(uint32_t stream) const;

  /// For the final reader of a stream: gives `cost` back to the sender, in batches.
  void consumed(uint32_t stream, size_t cost);

  bool greeted() const { return greeted_; }

  /// More is queued than the streams' windows explain: the peer does not read.
  bool is_flooded() const;

 private:
  struct stream_state {
    size_t sent = 0;      // and not yet credited by the peer
    size_t received = 0;  // and not yet credited by us
    size_t consumed = 0;  // of `received`
  };

  result<> accept_hello(const frame& first);
  result<bool> admit(const frame& arrived);
  result<bool> admit_open(uint32_t stream);

  role side_;
  size_t max_reply_bytes_ = max_frame_bytes;
  bool greeted_ = false;
  uint32_t last_stream_ = 0;
  std::unordered_map<uint32_t, stream_state> streams_;
  frame_decoder decoder_;
  frame_encoder encoder_;
};

}  // namespace space
