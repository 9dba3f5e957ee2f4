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
  struct call_under_way {
    int cancellation;  // Its worker's eventfd.
    bool is_cancelled = false;
  };

  result<> read_requests(int stop);
  void receive(std::string_view piece);
  void dispatch(protocol::action action);
  void enqueue(tool_request request);
  void cancel(const std::string& id);
  void finish_calls(std::chrono::milliseconds patience);

  void work(int cancellation);
  answer carry_out(const tool_request& request, std::optional<client>& node, int cancellation);
  void send(std::string_view line);

  workspace& owned_;
  protocol protocol_;
  std::string line_;
  bool is_line_too_long_ = false;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_finished_;
  std::deque<tool_request> waiting_;
  std::map<std::string, call_under_way> under_way_;
  size_t workers_ = 0;
  size_t unsent_answers_ = 0;

  std::mutex sending_;
};

}  // namespace space::mcp
