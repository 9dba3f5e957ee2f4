// The Model Context Protocol's messages, without I/O. Only protocol.cpp sees nlohmann-json.
#pragma once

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
};

struct cancellation_notice {
  std::string id_json;
};

/// A line to send, or nothing if it is empty.
using direct_reply = std::string;

class protocol {
 public:
  using action = std::variant<direct_reply, tool_request, cancellation_notice>;

  action receive(std::string_view line);

 private:
  bool is_initialized_ = false;
};

std::string answer_line(const request_id& id, const answer& given);

/// JSON-RPC's "invalid request". An empty id is one that could not be read.
std::string refusal_line(const request_id& id, const std::string& why);

}  // namespace space::mcp
