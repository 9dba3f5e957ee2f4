// Reads requests from stdin, carries out tool calls side by side, and answers on stdout.
#pragma once

#include <condition_variable>
#include <deque>

#include "runtime/mcp/protocol.hpp"
#include "runtime/mcp/workspace.hpp"

namespace space::mcp {

/// Its threads are never joined, since one may be stuck writing to a client that does not read.
/// So it must last until the process ends.
class server {
 public:
  explicit server(workspace& owned) : owned_(owned) {}

  /// Until stdin ends or `stop` is readable. No tool is at work once it has returned.
  result<> serve(int stop);

 private:
  using clock = std::chrono::steady_clock;

  /// A batch gets one line, once each of its messages is dealt with.
  struct batch {
    size_t messages_left;
    std::vector<std::string> answers;
  };
  using shared_batch = std::shared_ptr<batch>;  // Null for a message that came alone.

  struct waiting_call {
    tool_request request;
    shared_batch among;
  };

  struct call_under_way {
    int cancellation;  // Its worker's eventfd.
    std::string progress_token;
    clock::time_point began = clock::now();
    std::chrono::seconds reported{0};
    bool is_cancelled = false;

    void cancel();
  };

  result<> read_requests(int stop);
  void receive(std::string_view piece);
  void dispatch(protocol::received messages);
  void enqueue(waiting_call call);
  void cancel(const std::string& id);
  void report_progress();
  void finish_calls(std::chrono::milliseconds patience);

  void work(int cancellation);
  answer carry_out(const tool_request& request, std::optional<client>& node, int cancellation);

  /// Once for each message, with an empty line for one that gets no answer.
  void respond(const shared_batch& among, std::string line);

  workspace& owned_;
  protocol protocol_;
  std::string line_;
  bool is_line_too_long_ = false;
  std::optional<clock::time_point> progress_due_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_finished_;
  std::deque<waiting_call> waiting_;
  std::map<std::string, call_under_way> under_way_;
  size_t workers_ = 0;
  size_t unsent_answers_ = 0;

  std::mutex sending_;  // Also for the batches.
};

}  // namespace space::mcp
