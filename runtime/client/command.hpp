#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "messages/frame.hpp"

namespace space {

class connection;

struct output_chunk {
  space::channel channel;
  bytes data;
};

struct command_result {
  pb::Exit exit;
  std::string output;
  std::string errors;
};

/// The client's end of one request: usually a running command.
///
/// If spaced restarts or one of its actors dies, a command reconnects and carries on with no byte
/// lost or repeated. Dropping an unfinished command leaves it running in the background.
class command {
 public:
  static result<command> open(std::shared_ptr<connection> link, pb::Request request);

  command(command&&) noexcept;
  command& operator=(command&&) noexcept;
  ~command();

  /// Called for the node's notices, and for output that left the log before it was read.
  void on_notice(std::function<void(const std::string&)> handler);

  void on_lifecycle(std::function<void(const pb::Lifecycle&)> handler);

  // ---- Blocking ----

  /// Sends input, waiting for room. False if the command has ended and takes no more. Output
  /// that is not read meanwhile stalls the command, as a pipe would.
  result<bool> write(std::string_view data);

  /// The next output, or nothing at its end.
  result<std::optional<output_chunk>> read();

  /// Ends the input, collects the remaining output and waits for the end.
  result<command_result> finish();

  // ---- For a loop of your own ----

  /// Sends what is queued, then waits until the node says something, one of `others` is ready
  /// (see its revents), or a signal handler has run. An error ends the command.
  result<> wait(std::span<pollfd> others = {});

  /// What `wait` does with the node's news, without waiting for any: see `client::wait`.
  result<> advance();

  /// The node sends nothing meanwhile: `advance` again after this long. Otherwise -1.
  int reconnect_pause_ms() const;

  /// Output that has arrived. Taking it lets the command write more.
  std::optional<output_chunk> take_output();

  bool has_input_room() const;

  /// Queues at most `max_data_bytes`. Call only while there is room.
  void queue_input(bytes data);

  /// Queues as much of the start of `data` as there is room for, and takes that off it.
  void offer_input(std::string_view& data);
  void end_input();

  /// Queues a signal, a resize or `close_output`.
  void send(const pb::Event& event);

  /// Known once the command runs.
  const std::optional<pb::Started>& started() const;

  /// The request's last word, never an error. Output may still wait to be taken.
  const std::optional<pb::Reply>& reply() const;

 private:
  struct state;
  explicit command(std::unique_ptr<state> opened);
  std::unique_ptr<state> state_;
};

}  // namespace space
