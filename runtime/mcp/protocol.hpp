// The Model Context Protocol's messages, without I/O. Only protocol.cpp sees nlohmann-json.
#pragma once

#include <chrono>
#include <variant>

#include "runtime/mcp/tool.hpp"

namespace space::mcp {

constexpr size_t max_message_bytes = 32 << 20;

struct request_id {
  std::string json;
  bool is_stateless = false;  // Of revision 2026-07-28, in which no `initialize` comes first.
};

struct tool_request {
  request_id id;
  const tool* chosen = nullptr;
  arguments given;
  std::string progress_token;  // As JSON. Empty if the client wants no progress.
};

struct cancellation_notice {
  std::string id_json;
};

/// A line to send, or nothing if it is empty.
using direct_reply = std::string;

class protocol {
 public:
  using action = std::variant<direct_reply, tool_request, cancellation_notice>;

  struct received {
    std::vector<action> actions;  // One for each message.
    bool is_batch = false;
  };

  received receive(std::string_view line);

 private:
  std::string_view agreed_revision_;  // Empty until `initialize`.
};

std::string answer_line(const request_id& id, const answer& given);
std::string progress_line(const std::string& token, std::chrono::seconds elapsed);

/// From the lines that answer a batch's requests.
std::string batch_line(const std::vector<std::string>& lines);

/// JSON-RPC's "invalid request". An empty id is one that could not be read.
std::string refusal_line(const request_id& id, const std::string& why);

}  // namespace space::mcp
